#pragma once

#include <string>
#include <string_view>

namespace fuser {

// The helpers that `code` uses, directly or through one another. They are the paragraphs of ir/scalar_math.h and
// codegen/prelude/, each of which starts with "//@" and the name that calls for it.
std::string prelude_for(std::string_view code);

}  // namespace fuser
