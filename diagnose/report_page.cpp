#include "diagnose/report_page.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "diagnose/embedded.h"
#include "diagnose/kernel_graph.h"
#include "diagnose/timing.h"
#include "ir/progress.h"
#include "ir/text.h"
#include "runtime/script.h"

namespace fuser {
namespace {

using nlohmann::json;

constexpr std::array kStepKinds = {"kernel", "host", "transfer", "library"};

std::string input_text(const Node& node, const InputRecord& input) {
  const TensorType type{input.dtype, {input.sizes.begin(), input.sizes.end()}};
  const Extents strides(input.strides.begin(), input.strides.end());
  std::string text = fmt::format("{}: {} on {}", node.name, type.text(), node.device.text());
  if (strides != contiguous_strides(type.shape)) text += ", strides " + list_text(strides);
  return input.offset == 0 ? text : fmt::format("{}, offset {}", text, input.offset);
}

class Describer {
 public:
  Describer(Program& program, bool measure)
      : schedule_(program.schedule()),
        graph_(schedule_->graph),
        call_(program.last_call(*schedule_)),
        measure_(measure) {}

  json run() {
    json program = json::parse(schedule_json(*schedule_));
    program.erase("kernels");
    program["peak_bytes_per_us"] = schedule_->gpu.peak_bytes_per_us;
    json& steps = program["steps"] = json::array();
    std::vector<std::vector<size_t>> steps_of(graph_.size());
    for (const Step& step : schedule_->steps) {
      report_progress("describing kernels", steps.size(), schedule_->steps.size());
      for (NodeId id : step.nodes) steps_of[id].push_back(steps.size());
      steps.push_back(describe(step));
    }
    report_progress("describing kernels", steps.size(), steps.size());
    size_t number = 0;
    for (const Boundary& boundary : schedule_->boundaries) {
      // A recomputed node is in several steps, of which the boundary joins two that differ.
      json& entry = program["boundaries"][number++];
      for (size_t to : steps_of[boundary.consumer]) {
        for (size_t from : steps_of[boundary.producer]) {
          if (from < to && !entry.contains("from")) entry.update({{"from", from}, {"to", to}});
        }
      }
    }
    return program;
  }

 private:
  json describe(const Step& step) {
    json entry = {{"name", step.name},
                  {"kind", kStepKinds.at(static_cast<size_t>(step.kind))},
                  {"bytes", step.bytes},
                  {"device", step.device.text()},
                  {"nodes", names_of(graph_, step.nodes)}};
    for (NodeId id : step.nodes) entry["operations"].push_back(operation_text(graph_, graph_[id]));
    if (step.kind != Step::Kind::kKernel) return entry;
    const KernelSource source = generate(*schedule_, step);
    const KernelGraph kernel = kernel_graph(*schedule_, step, call_.dims, memory_of(graph_, source));
    entry.update({{"predicted_us", step.predicted_us}, {"source", source.text()}, {"inputs", json::array()}});
    for (const InputRecord& input : kernel_call(*schedule_, kernel, call_).inputs)
      entry["inputs"].push_back(input_text(graph_[kernel.inputs[entry["inputs"].size()]], input));
    if (!measure_ || source.launches.empty()) return entry;
    // The layers of a model repeat their kernels.
    const std::string key = fmt::format("{} {}", source.launches.front().key, step.bytes);
    try {
      if (!times_.contains(key)) times_.emplace(key, measured_us(kernel.graph, schedule_->gpu));
      entry["measured_us"] = times_[key];
    } catch (const InputError& error) {  // such as a lack of memory
      entry["not_measured"] = error.what();
    }
    return entry;
  }

  const std::shared_ptr<const Schedule> schedule_;
  const Graph& graph_;
  const CallRecord call_;
  const bool measure_;
  std::map<std::string, double> times_;
};

}  // namespace

std::string program_json(Program& program, std::string_view title, bool measure) {
  json entry = Describer(program, measure).run();
  entry["title"] = title;
  return entry.dump(-1, ' ', false, json::error_handler_t::replace);
}

void write_report_page(ReportFolder& folder, std::string_view report_json) {
  folder.write("report.json", report_json);
  // In JSON a "<" can only be within a string, where this escape means the same and ends no element.
  const std::string data = absl::StrReplaceAll(std::string(report_json), {{"<", "\\u003c"}});
  folder.write("index.html",
               absl::StrReplaceAll(std::string(embedded::kPage), {{"/*STYLE*/", std::string(embedded::kStyle)},
                                                                  {"/*SCRIPT*/", std::string(embedded::kScript)},
                                                                  {"/*DATA*/", data}}));
}

}  // namespace fuser
