#pragma once

// What an emulated kernel and the emulator share. It goes into each kernel as text, so it includes nothing.

struct EmulatedIndex {
  unsigned x;
};

// The state of the running thread, and what it can ask of the emulator.
struct EmulatedMachine {
  EmulatedIndex thread;
  EmulatedIndex block;
  unsigned char* shared;
  const char* failure;
  void (*sync_block)();
  void (*sync_crew)();
  unsigned (*shuffle)(unsigned word, int distance);
  unsigned char* (*shared_of)(int block_in_crew);
};
