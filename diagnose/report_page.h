#pragma once

#include <string>
#include <string_view>

#include "diagnose/report_folder.h"
#include "runtime/program.h"

// report.json and index.html, whose contents docs/debugging.md lists.

namespace fuser {

// An entry of a graph's `programs`, for the program's latest call. With `measure`, each kernel is timed on the GPU.
std::string program_json(Program& program, std::string_view title, bool measure);

// Writes both files.
void write_report_page(ReportFolder& folder, std::string_view report_json);

}  // namespace fuser
