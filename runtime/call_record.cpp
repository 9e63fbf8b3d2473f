#include "runtime/call_record.h"

#include "ir/specialize.h"
#include "scheduler/mapping.h"

namespace fuser {
namespace {

// For a few numbers, this is several times quicker than `assign`.
void overwrite(Sizes& to, std::span<const int64_t> from) {
  if (to.size() != from.size()) to.resize(from.size());
  for (size_t axis = 0; axis < from.size(); ++axis) to[axis] = from[axis];
}

}  // namespace

void CallRecord::write(const Graph& graph, std::span<const Argument> arguments, std::span<const int64_t> bound_dims) {
  dims.assign(bound_dims.begin(), bound_dims.end());
  inputs.resize(arguments.size());
  for (size_t position = 0; position < arguments.size(); ++position) {
    const Argument& argument = arguments[position];
    InputRecord& input = inputs[position];
    input.dtype = argument.dtype;
    overwrite(input.sizes, argument.sizes);
    overwrite(input.strides, argument.strides);
    const auto excess = static_cast<int64_t>(reinterpret_cast<uintptr_t>(argument.data) % kVectorBytes);
    input.offset = excess == 0 || argument.dtype == DType::kOpaque ? 0 : excess / size_of(argument.dtype);
    input.value.reset();
    if (argument.sizes.empty() && argument.dtype != DType::kOpaque && graph[graph.inputs()[position]].device.is_host())
      input.value = read_element(argument.data, argument.dtype);
  }
}

CallRecord declared_call(const Graph& graph) {
  CallRecord call{.dims = usual_binding(graph).dims};
  for (NodeId id : graph.inputs())
    call.inputs.push_back({graph[id].type.dtype, hints_of(graph[id].type.shape), hints_of(graph[id].layout.strides)});
  return call;
}

}  // namespace fuser
