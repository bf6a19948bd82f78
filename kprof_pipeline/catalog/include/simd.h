// Vectors of floats, and reading and writing each dtype as such: AVX-512, AVX2, or whatever the compiler makes of them.
#pragma once

#include <cstdint>
#include <cstring>

#if defined(__AVX512BW__) && defined(__AVX512VL__) && defined(__FMA__) && defined(__F16C__)
#define SIMD_BYTES 64
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define SIMD_BYTES 32
#else
#define SIMD_BYTES 16
#endif
#if SIMD_BYTES > 16
#include <immintrin.h>
#endif

#define SIMD_INLINE inline __attribute__((always_inline))

namespace {

constexpr int kLanes = SIMD_BYTES / sizeof(float);
constexpr int kBlock = 2 * kLanes;  // elements handled at a time

using Floats = float __attribute__((vector_size(SIMD_BYTES)));
using Words = uint32_t __attribute__((vector_size(SIMD_BYTES)));

// Which element lies in which lane is up to the dtype, and is the same in every block.
struct Block {
  Floats a, b;
};

template <typename To>
SIMD_INLINE To Read(const void* from) {
  To value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename From>
SIMD_INLINE void Write(void* to, From value) {
  std::memcpy(to, &value, sizeof value);
}

SIMD_INLINE Floats Splat(float value) { return value - Floats{}; }

SIMD_INLINE Floats MultiplyAdd(Floats a, Floats b, Floats c) {
#if SIMD_BYTES == 64
  return _mm512_fmadd_ps(a, b, c);
#elif SIMD_BYTES == 32
  return _mm256_fmadd_ps(a, b, c);
#else
  return a * b + c;
#endif
}

struct Float32 {
  using Element = float;
  static SIMD_INLINE float Widen(float value) { return value; }
  static SIMD_INLINE float Narrow(float value) { return value; }
  static SIMD_INLINE Block Load(const float* from) { return {Read<Floats>(from), Read<Floats>(from + kLanes)}; }
  static SIMD_INLINE void Store(float* to, Block block) {
    Write(to, block.a);
    Write(to + kLanes, block.b);
  }
};

// A bfloat16 is the top half of a float, so even and odd elements come apart with a shift and a mask: no shuffles.
struct BFloat16 {
  using Element = uint16_t;
  // To nearest, ties to even, in the top half. A NaN made from bfloat16 values has a low half of zero, so it stays one.
  template <typename Bits>
  static SIMD_INLINE Bits Round(Bits bits) {
    return bits + 0x7fffu + (bits >> 16 & 1u);
  }
  static SIMD_INLINE float Widen(uint16_t value) {
    const uint32_t bits = uint32_t(value) << 16;
    return Read<float>(&bits);
  }
  static SIMD_INLINE uint16_t Narrow(float value) { return Round(Read<uint32_t>(&value)) >> 16; }
  static SIMD_INLINE Block Load(const uint16_t* from) {
    const Words pairs = Read<Words>(from);
    return {(Floats)(pairs << 16), (Floats)(pairs & 0xffff0000u)};
  }
  static SIMD_INLINE void Store(uint16_t* to, Block block) {
    Write(to, Round((Words)block.a) >> 16 | (Round((Words)block.b) & 0xffff0000u));
  }
};

struct Float16 {
  using Element = uint16_t;
#if SIMD_BYTES > 16
  static SIMD_INLINE float Widen(uint16_t value) { return _cvtsh_ss(value); }
  static SIMD_INLINE uint16_t Narrow(float value) { return _cvtss_sh(value, _MM_FROUND_TO_NEAREST_INT); }
#if SIMD_BYTES == 64
  static SIMD_INLINE Floats LoadHalf(const uint16_t* from) { return _mm512_cvtph_ps(Read<__m256i>(from)); }
  static SIMD_INLINE __m256i Pack(Floats value) { return _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT); }
#else
  static SIMD_INLINE Floats LoadHalf(const uint16_t* from) { return _mm256_cvtph_ps(Read<__m128i>(from)); }
  static SIMD_INLINE __m128i Pack(Floats value) { return _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT); }
#endif
  static SIMD_INLINE Block Load(const uint16_t* from) { return {LoadHalf(from), LoadHalf(from + kLanes)}; }
  static SIMD_INLINE void Store(uint16_t* to, Block block) {
    Write(to, Pack(block.a));
    Write(to + kLanes, Pack(block.b));
  }
#else
  // With no instruction for it, even and odd elements come apart as in bfloat16, and integer arithmetic converts them.
  static SIMD_INLINE Floats Unpack(Words half) {
    const Words magnitude = half & 0x7fffu;
    const Words finite = (magnitude << 13) + (112u << 23);
    const Words subnormal = (Words)((Floats)(finite + (1u << 23)) - 0x1p-14f);
    const Words wide = magnitude >= 0x7c00u ? finite + (112u << 23) : magnitude < 0x400u ? subnormal : finite;
    return (Floats)(wide | (half & 0x8000u) << 16);
  }
  static SIMD_INLINE Words Pack(Floats value) {
    const Words magnitude = (Words)value & 0x7fffffffu;
    const Words normal = (magnitude - (112u << 23) + 0xfffu + (magnitude >> 13 & 1u)) >> 13;
    // Adding a half leaves a subnormal's rounded digits in the lowest bits.
    const Words subnormal = (Words)((Floats)magnitude + 0.5f) - (126u << 23);
    const Words overflow = magnitude > 0x7f800000u ? Words{} + 0x7e00u : Words{} + 0x7c00u;
    const Words half = magnitude >= (143u << 23) ? overflow : magnitude < (113u << 23) ? subnormal : normal;
    return half | ((Words)value >> 16 & 0x8000u);
  }
  static SIMD_INLINE float Widen(uint16_t value) { return Unpack(Words{value})[0]; }
  static SIMD_INLINE uint16_t Narrow(float value) { return Pack(Floats{value})[0]; }
  static SIMD_INLINE Block Load(const uint16_t* from) {
    const Words pairs = Read<Words>(from);
    return {Unpack(pairs), Unpack(pairs >> 16)};
  }
  static SIMD_INLINE void Store(uint16_t* to, Block block) { Write(to, Pack(block.a) | Pack(block.b) << 16); }
#endif
};

// The last few elements of a row, followed by zeros to fill a block.
template <typename Element>
struct Padded {
  Element values[kBlock];

  SIMD_INLINE Padded(const Element* from, int count) {
#if SIMD_BYTES == 64
    const uint32_t mask = (1u << count) - 1;
    if constexpr (sizeof(Element) == 2) {
      Write(values, _mm512_maskz_loadu_epi16(mask, from));
    } else {
      Write(values, _mm512_maskz_loadu_ps(__mmask16(mask), from));
      Write(values + kLanes, _mm512_maskz_loadu_ps(__mmask16(mask >> kLanes), from + kLanes));
    }
#else
    std::memset(values, 0, sizeof values);
    std::memcpy(values, from, count * sizeof *from);
#endif
  }
};

// out[i] = function(inputs[i]...), where the function works on vectors.
template <typename Type, typename Function, typename... Input>
SIMD_INLINE void Map(Function function, int64_t count, typename Type::Element* out, const Input*... inputs) {
  const auto map = [function](auto... blocks) { return Block{function(blocks.a...), function(blocks.b...)}; };
  int64_t i = 0;
  for (; i + kBlock <= count; i += kBlock) Type::Store(out + i, map(Type::Load(inputs + i)...));
  if (const int tail = int(count - i)) {
    typename Type::Element last[kBlock];
    Type::Store(last, map(Type::Load(Padded<Input>(inputs + i, tail).values)...));
    std::memcpy(out + i, last, tail * sizeof *out);
  }
}

}  // namespace
