#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

// The pointwise operations. A row gives the name, the number of operands, the type rule, the cost in GPU instructions,
// and the meaning for floats and for integers and booleans: C++ over the operands a, b and c, all of type T. The
// evaluator compiles these expressions and the code generator prints them. `never` marks what the type rule excludes,
// or says by itself.
// clang-format off
#define FUSER_POINTWISE_OPS(ROW) \
  ROW(kCopy,       "copy",        1, kSame,    0,  a,                 a) \
  ROW(kBarrier,    "barrier",     1, kSame,    0,  a,                 a) \
  ROW(kCast,       "cast",        1, kCast,    1,  a,                 a) \
  ROW(kWhere,      "where",       3, kSelect,  1,  a ? b : c,         a ? b : c) \
  ROW(kAdd,        "add",         2, kSame,    1,  a + b,             T(wrapping(a) + wrapping(b))) \
  ROW(kSub,        "sub",         2, kSame,    1,  a - b,             T(wrapping(a) - wrapping(b))) \
  ROW(kMul,        "mul",         2, kSame,    1,  a * b,             T(wrapping(a) * wrapping(b))) \
  ROW(kDiv,        "div",         2, kFloat,   8,  a / b,             never) \
  ROW(kFma,        "fma",         3, kFloat,   1,  fma(a, b, c),      never) \
  ROW(kNeg,        "neg",         1, kSame,    1,  -a,                T(0 - wrapping(a))) \
  ROW(kAbs,        "abs",         1, kSame,    1,  fabs(a),           a < 0 ? T(0 - wrapping(a)) : a) \
  ROW(kSign,       "sign",        1, kSame,    3,  T(a > 0) - T(a < 0), T((a > 0) - (a < 0))) \
  ROW(kRelu,       "relu",        1, kSame,    1,  max_nan(a, T(0)),  a > 0 ? a : T(0)) \
  ROW(kMaximum,    "maximum",     2, kSame,    1,  max_nan(a, b),     a > b ? a : b) \
  ROW(kMinimum,    "minimum",     2, kSame,    1,  min_nan(a, b),     a < b ? a : b) \
  ROW(kPow,        "pow",         2, kSame,    60, pow(a, b),         integer_power(a, b)) \
  ROW(kFmod,       "fmod",        2, kSame,    30, fmod(a, b),        trunc_remainder(a, b)) \
  ROW(kRemainder,  "remainder",   2, kSame,    34, with_sign_of(fmod(a, b), b), with_sign_of(trunc_remainder(a, b), b)) \
  ROW(kTruncDivide, "trunc_divide", 2, kSame,  20, trunc(a / b),      trunc_divide(a, b)) \
  ROW(kFloorDivide, "floor_divide", 2, kSame,  50, \
      b == 0 ? a / b : copysign(round((a - fmod(a, b)) / b) - T(crosses_zero(fmod(a, b), b)), a / b), floor_divide(a, b)) \
  ROW(kFloor,      "floor",       1, kSame,    2,  floor(a),          a) \
  ROW(kCeil,       "ceil",        1, kSame,    2,  ceil(a),           a) \
  ROW(kTrunc,      "trunc",       1, kSame,    2,  trunc(a),          a) \
  ROW(kRound,      "round",       1, kSame,    2,  rint(a),           a) \
  ROW(kReciprocal, "reciprocal",  1, kFloat,   6,  T(1) / a,          never) \
  ROW(kSqrt,       "sqrt",        1, kFloat,   8,  sqrt(a),           never) \
  ROW(kRsqrt,      "rsqrt",       1, kFloat,   4,  rsqrt(a),          never) \
  ROW(kExp,        "exp",         1, kFloat,   8,  exp(a),            never) \
  ROW(kExp2,       "exp2",        1, kFloat,   4,  exp2(a),           never) \
  ROW(kExpm1,      "expm1",       1, kFloat,   20, expm1(a),          never) \
  ROW(kLog,        "log",         1, kFloat,   22, log(a),            never) \
  ROW(kLog2,       "log2",        1, kFloat,   22, log2(a),           never) \
  ROW(kLog10,      "log10",       1, kFloat,   22, log10(a),          never) \
  ROW(kLog1p,      "log1p",       1, kFloat,   26, log1p(a),          never) \
  ROW(kSigmoid,    "sigmoid",     1, kFloat,   15, T(1) / (T(1) + exp(-a)), never) \
  ROW(kSin,        "sin",         1, kFloat,   30, sin(a),            never) \
  ROW(kCos,        "cos",         1, kFloat,   30, cos(a),            never) \
  ROW(kTan,        "tan",         1, kFloat,   34, tan(a),            never) \
  ROW(kAsin,       "asin",        1, kFloat,   24, asin(a),           never) \
  ROW(kAcos,       "acos",        1, kFloat,   24, acos(a),           never) \
  ROW(kAtan,       "atan",        1, kFloat,   20, atan(a),           never) \
  ROW(kAtan2,      "atan2",       2, kFloat,   40, atan2(a, b),       never) \
  ROW(kSinh,       "sinh",        1, kFloat,   24, sinh(a),           never) \
  ROW(kCosh,       "cosh",        1, kFloat,   16, cosh(a),           never) \
  ROW(kTanh,       "tanh",        1, kFloat,   16, tanh(a),           never) \
  ROW(kAsinh,      "asinh",       1, kFloat,   40, asinh(a),          never) \
  ROW(kAcosh,      "acosh",       1, kFloat,   40, acosh(a),          never) \
  ROW(kAtanh,      "atanh",       1, kFloat,   34, atanh(a),          never) \
  ROW(kErf,        "erf",         1, kFloat,   24, erf(a),            never) \
  ROW(kErfc,       "erfc",        1, kFloat,   44, erfc(a),           never) \
  ROW(kLgamma,     "lgamma",      1, kFloat,   90, lgamma(a),         never) \
  ROW(kHypot,      "hypot",       2, kFloat,   24, hypot(a, b),       never) \
  ROW(kCopysign,   "copysign",    2, kFloat,   1,  copysign(a, b),    never) \
  ROW(kEq,         "eq",          2, kCompare, 1,  a == b,            a == b) \
  ROW(kNe,         "ne",          2, kCompare, 1,  a != b,            a != b) \
  ROW(kLt,         "lt",          2, kCompare, 1,  a < b,             a < b) \
  ROW(kLe,         "le",          2, kCompare, 1,  a <= b,            a <= b) \
  ROW(kGt,         "gt",          2, kCompare, 1,  a > b,             a > b) \
  ROW(kGe,         "ge",          2, kCompare, 1,  a >= b,            a >= b) \
  ROW(kIsNan,      "isnan",       1, kCompare, 1,  a != a,            false) \
  ROW(kIsInf,      "isinf",       1, kCompare, 1,  isinf(a),          false) \
  ROW(kSignbit,    "signbit",     1, kCompare, 1,  copysign(T(1), a) < 0, a < 0) \
  ROW(kLogicalNot, "logical_not", 1, kLogical, 1,  never,             !a) \
  ROW(kLogicalAnd, "logical_and", 2, kLogical, 1,  never,             a && b) \
  ROW(kLogicalOr,  "logical_or",  2, kLogical, 1,  never,             a || b) \
  ROW(kLogicalXor, "logical_xor", 2, kLogical, 1,  never,             a != b) \
  ROW(kBitwiseNot, "bitwise_not", 1, kInteger, 1,  never,             invert(a)) \
  ROW(kBitwiseAnd, "bitwise_and", 2, kInteger, 1,  never,             T(a & b)) \
  ROW(kBitwiseOr,  "bitwise_or",  2, kInteger, 1,  never,             T(a | b)) \
  ROW(kBitwiseXor, "bitwise_xor", 2, kInteger, 1,  never,             T(a ^ b)) \
  ROW(kShiftLeft,  "bitwise_left_shift",  2, kInteger, 2, never,      shift_left(a, b)) \
  ROW(kShiftRight, "bitwise_right_shift", 2, kInteger, 2, never,      shift_right(a, b)) \
  ROW(kToBits,     "to_bits",     1, kToBits,  1,  never,             never) \
  ROW(kFromBits,   "from_bits",   1, kFromBits, 1, never,             never) \
  ROW(kPhilox,     "philox",      2, kInteger, 18, never,             T(philox(a, b)))

// The other operations: name, operands (-1: any number), kind, and attributes. One with "?" is optional.
#define FUSER_STRUCTURAL_OPS(ROW) \
  ROW(kInput,   "input",   0,  kSource,    "type device range?") \
  ROW(kLiteral, "literal", 0,  kSource,    "value") \
  ROW(kFull,    "full",    0,  kGenerator, "type device value") \
  ROW(kArange,  "arange",  0,  kGenerator, "type device") \
  ROW(kSum,     "sum",     1,  kReduction, "dims? keepdim?") \
  ROW(kProd,    "prod",    1,  kReduction, "dims? keepdim?") \
  ROW(kMean,    "mean",    1,  kReduction, "dims? keepdim?") \
  ROW(kVar,     "var",     1,  kReduction, "dims? keepdim? correction?") \
  ROW(kAmax,    "amax",    1,  kReduction, "dims? keepdim?") \
  ROW(kAmin,    "amin",    1,  kReduction, "dims? keepdim?") \
  ROW(kArgmax,  "argmax",  1,  kReduction, "dims? keepdim?") \
  ROW(kArgmin,  "argmin",  1,  kReduction, "dims? keepdim?") \
  ROW(kAny,     "any",     1,  kReduction, "dims? keepdim?") \
  ROW(kAll,     "all",     1,  kReduction, "dims? keepdim?") \
  ROW(kCumsum,  "cumsum",  1,  kScan,      "dim") \
  ROW(kCumprod, "cumprod", 1,  kScan,      "dim") \
  ROW(kReshape, "reshape", 1,  kView,      "shape") \
  ROW(kPermute, "permute", 1,  kView,      "dims") \
  ROW(kExpand,  "expand",  1,  kView,      "shape") \
  ROW(kSlice,   "slice",   1,  kView,      "dim start? stop? step?") \
  ROW(kFlip,    "flip",    1,  kView,      "dims") \
  ROW(kPad,     "pad",     1,  kIndexing,  "low high value?") \
  ROW(kCat,     "cat",     -1, kIndexing,  "dim") \
  ROW(kGather,  "gather",  2,  kIndexing,  "dim") \
  ROW(kScatter, "scatter", 3,  kScatter,   "dim any_order?") \
  ROW(kScatterAdd, "scatter_add", 3, kScatter, "dim any_order?") \
  ROW(kTo,      "to",      1,  kTransfer,  "device") \
  ROW(kStore,   "store",   2,  kEffect,    "") \
  ROW(kExtern,  "extern",  -1, kLibrary,   "target result? device? arguments?") \
  ROW(kResult,  "result",  1,  kLibrary,   "index type device?")
// clang-format on

namespace fuser {

enum class Op : uint8_t {
#define FUSER_ROW(id, ...) id,
  FUSER_POINTWISE_OPS(FUSER_ROW) FUSER_STRUCTURAL_OPS(FUSER_ROW)
#undef FUSER_ROW
};

enum class OpKind : uint8_t {
  kSource,
  kGenerator,
  kPointwise,
  kReduction,
  kScan,      // reduces each prefix of a dim
  kView,      // reads each element of its result from one place in its operand
  kIndexing,  // chooses the place by a condition or by data
  kScatter,   // chooses by data where to write
  kTransfer,
  kEffect,
  kLibrary,
};

// How a pointwise operation's result type follows from the promoted type of its operands.
enum class TypeRule : uint8_t {
  kSame,
  kFloat,    // integers become f32
  kInteger,  // floats are refused
  kCompare,  // the result is bool
  kLogical,  // the operands become bool
  kSelect,   // the first operand is a bool and takes no part
  kCast,
  kToBits,    // the operand becomes f32, and its bits are read as i32
  kFromBits,  // the reverse
};

struct OpInfo {
  Op op;
  std::string_view name;
  int operands;
  OpKind kind;
  std::string_view attributes;
  TypeRule rule = TypeRule::kSame;
  int cost = 1;
  std::string_view float_meaning;
  std::string_view integer_meaning;
};

std::span<const OpInfo> all_ops();
inline const OpInfo& info(Op op) { return all_ops()[std::to_underlying(op)]; }
inline bool reinterprets(Op op) { return op == Op::kToBits || op == Op::kFromBits; }
std::optional<Op> find_op(std::string_view name);

}  // namespace fuser
