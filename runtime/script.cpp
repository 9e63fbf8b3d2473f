#include "runtime/script.h"

#include <algorithm>

#include "ir/in_place.h"
#include "ir/inference.h"
#include "logging/log.h"
#include "runtime/overwrites.h"

namespace fuser {
namespace {

// An allocation costs the host about 2 us, in which a GPU moves megabytes. So small memory that no one else sees comes
// from pools. A pool lives until the last use of any of its parts, and its limit bounds what is held too long.
constexpr int64_t kMostPooledBytes = 256 << 10;
constexpr int64_t kPoolBytes = 2 << 20;
constexpr int64_t kAlignment = 128;

Extent aligned(Extent bytes) { return ceil_div(bytes, kAlignment) * kAlignment; }

struct Pool {
  int slot;
  Device device;
  size_t allocation;  // its instruction, which is filled in when the size is known
  Extent bytes;
};

class ScriptWriter {
 public:
  ScriptWriter(const Schedule& schedule, const Target* target)
      : schedule_(schedule), graph_(schedule.graph), target_(target), homes_(graph_.size()), exposed_(graph_.size()) {}

  Script run() {
    for (NodeId id : graph_.outputs()) exposed_[graph_.base(id)] = true;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      for (NodeId operand : graph_[id].operands)
        exposed_[graph_.base(operand)] = exposed_[graph_.base(operand)] || graph_[id].op == Op::kExtern;
    }
    for (NodeId id : graph_.inputs()) homes_[id] = {new_slot()};
    for (NodeId id : graph_.inputs()) script_.inputs.push_back(place(id));
    if (target_ == nullptr) {
      write_unfused();
    } else {
      write_steps();
    }
    for (NodeId id : graph_.outputs()) script_.outputs.push_back(place(id));
    for (const Pool& pool : pools_)
      script_.instructions[pool.allocation] = allocate_bytes(pool.slot, pool.bytes, pool.device);
    const std::vector<bool> stays = staying_slots();
    choose_donors(stays);
    add_releases(stays);
    script_.homes = std::move(homes_);
    script_.table.finish(*graph_.symbols());
    return std::move(script_);
  }

 private:
  int new_slot() {
    last_uses_.push_back(0);
    return script_.slots++;
  }

  Place describe(int slot, const TensorType& type, Device device, const Layout& layout, bool whole) {
    const int table = script_.table.add(type.shape);
    script_.table.add(layout.strides);
    script_.table.add(layout.offset);
    return {slot, type.dtype, device, type.rank(), table, whole};
  }

  Allocate allocate_bytes(int slot, Extent bytes, Device device) {
    return {describe(slot, {DType::kU8, {bytes}}, device, {.strides = {1}}, true)};
  }

  // Memory that only kernels see.
  Home reserve(Extent bytes, Device device) {
    if (bytes.hint() > kMostPooledBytes) {
      const int slot = new_slot();
      script_.instructions.emplace_back(allocate_bytes(slot, bytes, device));
      return {slot};
    }
    auto pool = std::find_if(pools_.rbegin(), pools_.rend(), [&](const Pool& open) { return open.device == device; });
    if (pool == pools_.rend() || pool->bytes.hint() + bytes.hint() > kPoolBytes) {
      pools_.push_back({new_slot(), device, script_.instructions.size()});
      script_.instructions.emplace_back();
      pool = pools_.rbegin();
    }
    return {pool->slot, std::exchange(pool->bytes, pool->bytes + aligned(bytes))};
  }

  Home new_home(NodeId base) {
    const Node& node = graph_[base];
    if (node.kind() == OpKind::kLibrary) return {new_slot()};
    if (const NodeId input = updated_input(graph_, base); input != kNoNode && target_ != nullptr) return homes_[input];
    if (!exposed_[base] && !node.device.is_host() && target_ != nullptr) {
      const Extent bytes = span_of(node.type.shape, node.layout.strides) * size_of(node.type.dtype);
      if (bytes.hint() <= kMostPooledBytes) return reserve(bytes, node.device);
    }
    const int slot = new_slot();
    if (!exposed_[base] && node.device.is_host() && node.type.rank() == 0) {
      script_.scalar_slots.push_back(slot);
    } else {
      script_.instructions.emplace_back(Allocate{describe(slot, node.type, node.device, node.layout, true)});
    }
    return {slot};
  }

  // Allocates a node's memory on its first use, which is by the next instruction.
  Home use(NodeId base) {
    if (homes_[base].slot < 0) homes_[base] = new_home(base);
    pending_.push_back(homes_[base].slot);
    return homes_[base];
  }

  Place place(NodeId id) {
    const Node& node = graph_[id];
    if (node.op == Op::kLiteral) return {.slot = -1};
    const Home home = use(graph_.base(id));
    Layout layout = node.layout;
    if (home.offset != 0) layout.offset = layout.offset + floor_div(home.offset, size_of(node.type.dtype));
    const bool is_guest = home.slot < std::ssize(graph_.inputs()) && node.op != Op::kInput;
    return describe(home.slot, node.type, node.device, layout, !graph_.is_view(id) && !is_guest);
  }

  std::vector<Place> places(std::span<const NodeId> ids) {
    std::vector<Place> result;
    for (NodeId id : ids) result.push_back(place(id));
    return result;
  }

  void add(Instruction instruction) {
    for (int slot : std::exchange(pending_, {})) last_uses_[slot] = script_.instructions.size();
    script_.instructions.push_back(std::move(instruction));
  }

  // The evaluator reads attributes at their present values.
  void pin_attributes(const Node& node) const {
    auto pin = [](const Number& number) {
      if (const auto* extent = std::get_if<Extent>(&number)) assume_equal(*extent, extent->hint());
    };
    for (const auto& [key, value] : node.attributes.entries()) {
      if (const auto* number = std::get_if<Number>(&value)) pin(*number);
      if (const auto* numbers = std::get_if<Numbers>(&value); numbers != nullptr && key != Key::kStrides)
        std::ranges::for_each(*numbers, pin);
    }
  }

  void write_operation(NodeId id) {
    const Node& node = graph_[id];
    pin_attributes(node);
    for (NodeId operand : node.operands) {
      if (graph_[operand].op == Op::kLiteral) pin_attributes(graph_[operand]);
    }
    const NodeId result = node.op == Op::kStore ? node.operands[0] : id;
    if (node.op == Op::kTo && target_ != nullptr) return add(Transfer{place(node.operands[0]), place(result)});
    add(Evaluate{id, places(node.operands), place(result)});
  }

  // Stores come last, when nothing is left to read what they overwrite.
  void write_operations(std::vector<NodeId> nodes) {
    std::stable_partition(nodes.begin(), nodes.end(), [&](NodeId id) { return graph_[id].op != Op::kStore; });
    for (NodeId id : nodes) {
      if (graph_[id].op == Op::kExtern) {
        write_library(std::ranges::find(schedule_.steps, id, [](const Step& step) { return step.nodes[0]; })->nodes);
      } else {
        write_operation(id);
      }
    }
  }

  void write_library(const std::vector<NodeId>& nodes) {
    const Node& node = graph_[nodes[0]];
    const auto results = std::span(nodes).subspan(has_value(node) ? 0 : 1);
    CallLibrary call{nodes[0], places(node.operands), places(results)};
    for (NodeId id : results)
      call.indices.push_back(static_cast<int>(graph_[id].attributes.extent(Key::kIndex, -1).hint()));
    add(std::move(call));
  }

  void write_unfused() {
    std::vector<NodeId> nodes;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].kind() != OpKind::kSource && graph_[id].op != Op::kResult && !graph_.is_view(id))
        nodes.push_back(id);
    }
    write_operations(std::move(nodes));
  }

  // A kernel's scratch buffers are parts of one allocation.
  void write_kernel(size_t number, const KernelSource& kernel, Functions::const_iterator& function) {
    const Step& step = schedule_.steps[number];
    RunKernel run{number, step_label(graph_, step), memory_of(graph_, kernel)};
    std::vector<Extent> offsets = {0};
    for (Extent bytes : kernel.scratch_bytes) offsets.push_back(offsets.back() + aligned(bytes));
    const Home scratch = kernel.scratch_bytes.empty() ? Home() : reserve(offsets.back(), step.device);
    for (const LaunchSource& source : kernel.launches) {
      Launch launch{(function++)->get(), script_.table.add(source.blocks)};
      std::vector<Extent> words;
      auto point_to = [&](int slot, Extent offset) {
        launch.pointers.emplace_back(static_cast<int>(words.size()), slot);
        words.push_back(offset);
      };
      for (const Word& word : source.arguments) {
        if (word.kind == Word::Kind::kPointer) {
          const Home home = use(word.node);
          point_to(home.slot, home.offset + word.extent);
        } else if (word.kind == Word::Kind::kScratch) {
          point_to(scratch.slot, scratch.offset + offsets[word.scratch]);
        } else {
          if (word.kind == Word::Kind::kHostScalar)
            launch.scalars.push_back({static_cast<int>(words.size()), word.node, place(word.node)});
          words.push_back(word.extent);
        }
      }
      script_.has_host_work |= !launch.scalars.empty();
      launch.arguments = script_.table.add(words);
      launch.words = static_cast<int>(words.size());
      run.launches.push_back(std::move(launch));
    }
    if (scratch.slot >= 0) pending_.push_back(scratch.slot);
    add(std::move(run));
  }

  void write_steps() {
    std::vector<KernelSource> kernels(schedule_.steps.size());
    std::vector<LaunchOn> launches;
    for (size_t number = 0; number < kernels.size(); ++number) {
      const Step& step = schedule_.steps[number];
      if (!step.device.is_host() && !std::ranges::contains(script_.gpus, step.device))
        script_.gpus.push_back(step.device);
      if (step.kind != Step::Kind::kKernel) continue;
      kernels[number] = generate(schedule_, step);
      FUSER_LOG(kCode, kNormal, "source", kernels[number].text(),
                {{"kernel", step.name}, {"source", kernels[number].text()}});
      for (const LaunchSource& launch : kernels[number].launches) launches.push_back({&launch, step.device, number});
    }
    script_.functions = target_->load_functions(schedule_.gpu, launches);
    auto function = script_.functions.cbegin();
    for (size_t number = 0; number < kernels.size(); ++number) {
      const Step& step = schedule_.steps[number];
      if (step.kind == Step::Kind::kKernel) {
        write_kernel(number, kernels[number], function);
      } else if (step.kind == Step::Kind::kLibrary) {
        write_library(step.nodes);
      } else {
        script_.has_host_work = true;
        write_operations(step.nodes);
      }
    }
  }

  std::vector<bool> staying_slots() const {
    std::vector<bool> stays(script_.slots);
    for (const Place& output : script_.outputs) stays[output.slot] = true;
    for (int slot : script_.scalar_slots) stays[slot] = true;
    return stays;
  }

  // A kernel's result may take the place of an operand that it is the last to read.
  void choose_donors(const std::vector<bool>& stays) {
    std::vector<Allocate*> allocations(script_.slots);
    std::vector<bool> must_stay = stays;
    for (const Pool& pool : pools_) must_stay[pool.slot] = true;
    for (NodeId input : graph_.inputs())
      must_stay[homes_[input].slot] = must_stay[homes_[input].slot] || graph_.store_into(input) != kNoNode;
    for (size_t number = 0; number < script_.instructions.size(); ++number) {
      auto* allocate = std::get_if<Allocate>(&script_.instructions[number]);
      if (allocate != nullptr && !std::ranges::contains(pools_, allocate->place.slot, &Pool::slot))
        allocations[allocate->place.slot] = allocate;
      const auto* kernel = std::get_if<RunKernel>(&script_.instructions[number]);
      if (kernel == nullptr) continue;
      for (const auto& [written, read] : possible_overwrites(schedule_.steps[kernel->step])) {
        const int slot = homes_[written].slot;
        const int donor = homes_[read].slot;
        if (slot < 0 || donor < 0 || allocations[slot] == nullptr || must_stay[donor] || last_uses_[donor] != number)
          continue;
        allocations[slot]->donors.push_back(donor);
      }
      // What another kernel writes later must not be allocated over this one's operands.
      for (NodeId node : kernel->memory) allocations[homes_[node].slot] = nullptr;
    }
  }

  void add_releases(const std::vector<bool>& stays) {
    std::vector<std::vector<int>> released(script_.instructions.size());
    for (int slot = 0; slot < script_.slots && !released.empty(); ++slot) {
      if (!stays[slot]) released[last_uses_[slot]].push_back(slot);
    }
    std::vector<Instruction> instructions = std::exchange(script_.instructions, {});
    for (size_t number = 0; number < instructions.size(); ++number) {
      script_.instructions.push_back(std::move(instructions[number]));
      for (int slot : released[number]) script_.instructions.emplace_back(Release{slot});
    }
  }

  const Schedule& schedule_;
  const Graph& graph_;
  const Target* target_;
  Script script_;
  std::vector<Home> homes_;  // by node
  std::vector<Pool> pools_;
  std::vector<bool> exposed_;
  std::vector<size_t> last_uses_;  // by slot
  std::vector<int> pending_;       // the slots that the next instruction uses
};

}  // namespace

std::vector<NodeId> memory_of(const Graph& graph, const KernelSource& kernel) {
  std::vector<NodeId> nodes;
  for (const LaunchSource& launch : kernel.launches) {
    for (const Word& word : launch.arguments) {
      if (word.kind == Word::Kind::kPointer || word.kind == Word::Kind::kHostScalar)
        nodes.push_back(graph.base(word.node));
    }
  }
  for (size_t place = 0; place < nodes.size(); ++place) {
    if (const NodeId input = updated_input(graph, nodes[place]); input != kNoNode) nodes.push_back(input);
  }
  std::ranges::sort(nodes);
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
  return nodes;
}

Script write_script(const Schedule& schedule, const Target* target) { return ScriptWriter(schedule, target).run(); }

}  // namespace fuser
