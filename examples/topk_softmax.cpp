// Mixture-of-experts routing as a torch extension: softmax over all experts, then the k most probable.
// Here are the CPU kernel and the bindings. topk_softmax.cu holds the CUDA kernel, and topk_extension.py builds both.

// Narrower than <torch/extension.h>, which takes much longer to compile.
#include <ATen/ops/empty.h>
#include <torch/csrc/utils/pybind.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <tuple>
#include <vector>

#ifdef WITH_CUDA
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

// Defined in topk_softmax.cu, for float, c10::Half and c10::BFloat16.
template <typename Scalar>
cudaError_t launch_topk_softmax(const Scalar* gating, int64_t row_stride, int64_t expert_stride, int64_t rows,
                                int experts, int k, bool renormalize, bool plant_row_fault, float* weights,
                                int32_t* ids, cudaStream_t stream);
#endif

namespace {

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();
constexpr int64_t kMaxExperts = int64_t{1} << 30;  // ids are int32, and loops over them need room to end

// Experts are ranked by logit, which still tells them apart when their probabilities underflow to 0.
// NaN ranks as -inf, so that the order is total.
float rank_key(float logit) { return std::isnan(logit) ? kMinusInfinity : logit; }

template <typename Scalar>
void topk_softmax_cpu(const Scalar* gating, int64_t row_stride, int64_t expert_stride, int64_t rows, int experts, int k,
                      bool renormalize, bool plant_row_fault, float* weights, int32_t* ids) {
  std::vector<float> logits(experts);
  std::vector<int32_t> order(experts);
  const auto ranks_before = [&logits](int32_t a, int32_t b) {
    const float key_a = rank_key(logits[a]), key_b = rank_key(logits[b]);
    return key_a > key_b || (key_a == key_b && a < b);
  };

  for (int64_t row = 0; row < rows; ++row) {
    // PLANTED FAULT, when asked for: the row index loses its lowest bit, so row 2i+1 reads row 2i.
    const int64_t source_row = plant_row_fault ? row / 2 * 2 : row;
    for (int expert = 0; expert < experts; ++expert) {
      logits[expert] = static_cast<float>(gating[source_row * row_stride + expert * expert_stride]);
    }
    std::iota(order.begin(), order.end(), 0);
    std::partial_sort(order.begin(), order.begin() + k, order.end(), ranks_before);

    // Renormalising the top k of a softmax is the same as a softmax over the top k alone.
    const float largest = logits[order[0]];
    const int terms = renormalize ? k : experts;
    float total = 0.0f;
    for (int i = 0; i < terms; ++i) total += std::exp(logits[order[i]] - largest);

    for (int slot = 0; slot < k; ++slot) {
      weights[row * k + slot] = std::exp(logits[order[slot]] - largest) / total;
      ids[row * k + slot] = order[slot];
    }
  }
}

using WeightsAndIds = std::tuple<at::Tensor, at::Tensor>;

template <typename Scalar>
WeightsAndIds run_on_device(const at::Tensor& gating, int k, bool renormalize, bool plant_row_fault) {
  const int64_t rows = gating.size(0);
  const int experts = static_cast<int>(gating.size(1));
  at::Tensor weights = at::empty({rows, k}, gating.options().dtype(at::kFloat));
  at::Tensor ids = at::empty({rows, k}, gating.options().dtype(at::kInt));
  if (rows == 0) return {weights, ids};  // CUDA rejects a launch of no blocks

#ifdef WITH_CUDA
  if (gating.is_cuda()) {
    const c10::cuda::CUDAGuard guard(gating.device());
    const cudaError_t status = launch_topk_softmax<Scalar>(
        gating.data_ptr<Scalar>(), gating.stride(0), gating.stride(1), rows, experts, k, renormalize, plant_row_fault,
        weights.data_ptr<float>(), ids.data_ptr<int32_t>(), c10::cuda::getCurrentCUDAStream().stream());
    C10_CUDA_CHECK(status);
    return {weights, ids};
  }
#endif
  TORCH_CHECK(gating.is_cpu(), "this build has no kernel for ", gating.device(),
              "; the CUDA kernel is built only where a CUDA toolkit is found");
  topk_softmax_cpu(gating.data_ptr<Scalar>(), gating.stride(0), gating.stride(1), rows, experts, k, renormalize,
                   plant_row_fault, weights.data_ptr<float>(), ids.data_ptr<int32_t>());
  return {weights, ids};
}

WeightsAndIds run(const at::Tensor& gating, int64_t k, bool renormalize, bool plant_row_fault) {
  TORCH_CHECK_VALUE(gating.dim() == 2, "gating must be [rows, experts], but has ", gating.dim(), " dimensions");
  const int64_t experts = gating.size(1);
  TORCH_CHECK_VALUE(experts <= kMaxExperts, "at most ", kMaxExperts, " experts are supported, not ", experts);
  TORCH_CHECK_VALUE(1 <= k && k <= experts, "k must be between 1 and the ", experts, " experts, not ", k);

  const at::ScalarType dtype = gating.scalar_type();
  if (dtype == at::kHalf) return run_on_device<c10::Half>(gating, k, renormalize, plant_row_fault);
  if (dtype == at::kBFloat16) return run_on_device<c10::BFloat16>(gating, k, renormalize, plant_row_fault);
  TORCH_CHECK_VALUE(dtype == at::kFloat, "gating must be float32, float16 or bfloat16, not ", dtype);
  return run_on_device<float>(gating, k, renormalize, plant_row_fault);
}

WeightsAndIds topk_softmax(const at::Tensor& gating, int64_t k, bool renormalize) {
  return run(gating, k, renormalize, /*plant_row_fault=*/false);
}

WeightsAndIds planted_row_fault(const at::Tensor& gating, int64_t k, bool renormalize) {
  return run(gating, k, renormalize, /*plant_row_fault=*/true);
}

}  // namespace

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  using pybind11::arg;
  m.def("topk_softmax", &topk_softmax, arg("gating"), arg("k"), arg("renormalize") = false,
        "Softmax over all experts, then the top k: (weights float32 [rows, k], ids int32 [rows, k]).");
  m.def("planted_row_fault", &planted_row_fault, arg("gating"), arg("k"), arg("renormalize") = false,
        "topk_softmax with a PLANTED fault: rows 2i and 2i+1 both get the result of row 2i.");
}
