#pragma once

#include <dlfcn.h>

#include "ir/error.h"

namespace fuser {

// A function of a library that was opened at run time, with the type that its header gives it.
template <class Function>
Function* find_symbol(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) refuse("the CUDA libraries here are too old: they lack {}", name);
  return reinterpret_cast<Function*>(symbol);
}

}  // namespace fuser

// Declares a member that points to a function of `library`. The header may map the name to that of a later version.
#define FUSER_SYMBOL_NAMED(member, name) decltype(&::name) member = find_symbol<decltype(::name)>(library, #name)
#define FUSER_SYMBOL(member, name) FUSER_SYMBOL_NAMED(member, name)
