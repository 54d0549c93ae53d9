// Prints a digest of what cpu/simd.h computes, to compare its intrinsics with their portable twins.
#include <cstdio>
#include <initializer_list>

#include "cpu/simd.h"

using namespace embedlab;

template <class T>
uint64_t digest() {
  using Lanes = cpu::Simd<T>;
  uint64_t hash = 0, state = 1;
  for (int round = 0; round < 200000; ++round) {
    alignas(32) T operands[3][Lanes::kWidth], result[Lanes::kWidth];
    for (auto& operand : operands) {
      for (T& value : operand) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        const uint64_t bits = state >> (64 - 8 * sizeof(T));
        memcpy(&value, &bits, sizeof value);
      }
    }
    const auto weight = round % 2 ? Lanes::load(operands[0]) : Lanes::splat(widen(operands[0][0]));
    Lanes::store(result, Lanes::fma(weight, Lanes::load(operands[1]), Lanes::load(operands[2])),
                 round % 3 == 0);
    for (const T value : result) {
      uint64_t bits = 0;
      if (widen(value) == widen(value)) memcpy(&bits, &value, sizeof value);  // NaN payloads may differ
      hash = (hash ^ bits ^ hash >> 29) * 1099511628211u + 1;
    }
  }
  return hash;
}

int main() {
  for (const uint64_t hash : {digest<float>(), digest<double>(), digest<Half>(), digest<BFloat16>()}) {
    printf("%016llx\n", static_cast<unsigned long long>(hash));
  }
}
