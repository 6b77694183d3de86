// Writes the structured primitives. Most are one call into text/*.c.in. Those that take any strides
// get loops of their own.
#include <numeric>

#include "kernels/fourier.h"
#include "kernels/index_loops.h"
#include "kernels/reducers.h"
#include "source/steps.h"

namespace reel::detail::compiler::source {
namespace {

int flag(bool value) { return value ? 1 : 0; }

/// Several totals go side by side, so that they need not wait for each other: those of neighbouring
/// outputs, or the parts of one.
void write_reduction(StepWriter& s) {
  const auto& attrs = s.step.attributes.as<ReduceAttrs>();
  const ReducerFacts facts = facts_of(attrs.reducer);
  const DType from = s.step.inputs[0].dtype, to = s.step.outputs[0].dtype;
  const ReduceLoops loops(s.step.inputs[0], attrs.axes);
  const bool splits = loops.along_rows;
  const int64_t lanes =
      loops.terms == 0 ? 1
                       : std::gcd(splits ? loops.reduced.inner_size() : loops.kept.inner_size(), 8);
  const int64_t across = splits ? 1 : lanes, along = splits ? lanes : 1;
  s.dtype = total_dtype(attrs.reducer, from);
  const std::string combine = join("reel_", about(facts.combiner).name, "_T");
  const std::string first =
      loops.terms == 0
          ? "0"
          : join(s.in(0), "[", offset_at(loops.kept, 0, loops.kept.depth, "i", across), " + k * ",
                 splits ? loops.reduced.inner_stride(0) : loops.kept.inner_stride(0));
  s.line("for (long i = 0; i < ", loops.outputs / across, "; ++i) {");
  s.line("PLAIN totals[", lanes, "];");
  // An extreme starts from its first term, since the identity of integers depends on their dtype.
  s.line("for (long k = 0; k < ", lanes, "; ++k) totals[k] = ",
         facts.totals_in_f64 || loops.terms == 0 ? join(facts.combiner == Prim::mul ? 1 : 0)
                                                 : first + "]",
         ";");
  if (loops.terms > 0) {
    s.line("for (long j = 0; j < ", loops.terms / along, "; ++j) {");
    s.line("for (long k = 0; k < ", lanes, "; ++k) {");
    s.line("const T term = ", first, " + ",
           offset_at(loops.reduced, 0, loops.reduced.depth, "j", along), "];");
    s.line("totals[k] = ", combine, "(totals[k], ", facts.is_norm ? "term * term" : "term", ");");
    s.line("}");
    s.line("}");
  }
  if (along > 1)
    s.line("for (long k = 1; k < ", along, "; ++k) totals[0] = ", combine,
           "(totals[0], totals[k]);");
  const std::string at = join("[", offset_at(loops.kept, 1, loops.kept.depth, "i", across),
                              " + k * ", loops.kept.inner_stride(1), "]");
  std::string total = "totals[k]";
  if (facts.combiner == Prim::add && is_floating(from) && attrs.scale != 1)
    total += " * " + literal_of(attrs.scale);
  if (facts.is_norm) total = join("sqrt(", total, ")");
  if (s.step.inputs.size() > 1) total += join(" + ", s.in(1), at);
  s.line("for (long k = 0; k < ", across, "; ++k) ", s.out(), at, " = (", type_of(to), ")(", total,
         ");");
  s.line("}");
}

void write_indexed(StepWriter& s) {
  constexpr int64_t most_f32_terms = 1 << 12;  // that add up in one element with no harm
  const bool gathers = s.step.prim == Prim::gather;
  const auto& attrs = s.step.attributes.as<IndexAttrs>();
  const Layout &table = gathers ? s.step.inputs[0] : s.step.outputs[0],
               &other = gathers ? s.step.outputs[0] : s.step.inputs[2];
  if (other.numel == 0) return;
  const IndexLoops plan(attrs, table, s.step.inputs[1], other);
  const bool widens =
      !gathers && !attrs.replaces && table.dtype == f32 && other.sizes[attrs.axis] > most_f32_terms;
  const std::string own = gathers ? s.in(0) : s.out(),
                    totals = widens ? s.scratch(f64, table.numel) : own;
  const auto element = [&](const std::string& start, int k) {
    return join(start, "[", offset_at(plan.loops, k, plan.loops.depth - 1, "i"), " + j * ",
                plan.loops.inner_stride(k),
                k == 0 ? join(" + (long)at * ", plan.table_stride, "]") : "]");
  };
  const std::string slot = element(totals, 0), value = element(gathers ? s.out() : s.in(2), 2);
  if (widens)
    s.line("for (long i = 0; i < ", table.numel, "; ++i) ", totals, "[i] = ", own, "[i];");
  s.line("for (long i = 0; i < ", other.numel / plan.loops.inner_size(), "; ++i) {");
  s.line("for (long j = 0; j < ", plan.loops.inner_size(), "; ++j) {");
  s.line("int64_t at = ", element(s.in(1), 1), ";");
  if (attrs.wraps) s.line("if (at < 0) at += ", attrs.bound, ";");
  s.line("if (at < 0 || at >= ", attrs.bound, ") return 1;");
  if (gathers) {
    s.line(value, " = ", slot, ";");
  } else {
    s.line(
        slot, " = ",
        attrs.replaces ? value : join("reel_add_", widens ? "f64(" : "T(", slot, ", ", value, ")"),
        ";");
  }
  s.line("}");
  s.line("}");
  if (widens)
    s.line("for (long i = 0; i < ", table.numel, "; ++i) ", own, "[i] = (T)", totals, "[i];");
}

void write_random(StepWriter& s) {
  const auto& attrs = s.step.attributes.as<RandomAttrs>();
  const std::string state = s.in(0), seed = join(state, "[0]"),
                    draw = join(state, "[", s.step.inputs[0].strides[0], "]");
  const int64_t count = s.step.outputs[0].numel;
  if (is_floating(s.dtype))
    return s.call("random",
                  {s.out(), count, seed, draw, flag(attrs.kind == RandomAttrs::Kind::normal)});
  s.call("random_integers", {s.out(), count, seed, draw, literal_of(i64, &attrs.low),
                             join("UINT64_C(", attrs.span, ")")});
}

void write_fourier(StepWriter& s) {
  const auto& attrs = s.step.attributes.as<FourierAttrs>();
  const auto parts = static_cast<size_t>(attrs.input_parts());
  const FourierLines lines(attrs, s.step.inputs[0], s.step.inputs[parts - 1], s.step.outputs[0]);
  const auto line_of = [&](const std::string& first, int k) {
    return join(first, " + ", offset_at(lines.loops, k, lines.loops.depth, "i"));
  };
  s.line("for (long i = 0; i < ", lines.loops.count(), "; ++i) {");
  s.call("fourier",
         {line_of(s.out(), 2), lines.strides[2], lines.part_stride, line_of(s.in(0), 0),
          lines.strides[0], line_of(s.in(parts - 1), 1), lines.strides[1], s.in(parts),
          s.scratch(s.dtype, 4 * attrs.size), attrs.size, static_cast<int>(attrs.kind),
          literal_of(attrs.edge_scale, s.dtype), literal_of(attrs.middle_scale, s.dtype)});
  s.line("}");
}

/// Returns false for a primitive that is not among these.
bool write_sequences(StepWriter& s) {
  const StoredAttributes& attributes = s.step.attributes;
  const Layout& out = s.step.outputs[0];
  const int64_t n = row_length(out), rows = out.numel / n;
  switch (s.step.prim) {
    case Prim::iota:
      s.line("for (long i = 0; i < ", out.numel, "; ++i) ", s.out(), "[i] = i;");
      break;
    case Prim::check:
      s.line("for (long i = 0; i < ", s.step.inputs[0].numel, "; ++i) if (!", s.in(0),
             "[i]) return 1;");
      break;
    case Prim::put:
      s.line("for (long i = 0; i < ", s.step.inputs[1].numel, "; ++i) ", s.out(), "[", s.in(1),
             "[i]] = ", s.in(2), "[i];");
      break;
    case Prim::cumsum:
    case Prim::recurrence:
      if (s.step.inputs.size() > 1) {
        s.call("recurrence", {s.out(), s.in(0), s.in(1), rows, n});
      } else {
        s.call(is_floating(s.dtype) ? "running" : "running_integers",
               {s.out(), s.in(0), rows, n, flag(s.step.prim == Prim::recurrence)});
      }
      break;
    case Prim::argsort: {
      const auto& attrs = attributes.as<SortAttrs>();
      const int64_t length = row_length(s.step.inputs[0]);
      s.dtype = s.step.inputs[0].dtype;
      s.call("argsort", {s.out(), s.in(0), s.scratch(i32, n > 1 ? 2 * length : 0), rows, length, n,
                         flag(attrs.descending), flag(attrs.descending || attrs.nan_leads)});
      break;
    }
    case Prim::searchsorted:
      s.dtype = s.step.inputs[0].dtype;
      s.call("searchsorted", {s.out(), s.in(0), s.in(1), out.numel, row_length(s.step.inputs[0]), n,
                              flag(attributes.as<SearchAttrs>().counts_equal)});
      break;
    default:
      return false;
  }
  return true;
}

bool write_rows(StepWriter& s) {
  const StoredAttributes& attributes = s.step.attributes;
  const Layout& x = s.step.prim == Prim::cross_entropy ? s.step.inputs[0] : s.step.outputs[0];
  const int64_t n = row_length(x), rows = n == 0 ? s.step.outputs[0].numel : x.numel / n;
  const char* const name = about(s.step.prim).name;
  switch (s.step.prim) {
    case Prim::softmax: {
      const auto& attrs = attributes.as<SoftmaxAttrs>();
      s.call(name, {s.out(), s.in(0), rows, n,
                    !attrs.causal ? 0
                    : x.rank < 2  ? 1
                                  : x.sizes[x.rank - 2],
                    flag(attrs.log), flag(attrs.masked)});
      break;
    }
    case Prim::softmax_grad:
      s.call(name, {s.out(), s.in(0), s.in(1), rows, n, flag(attributes.as<SoftmaxAttrs>().log)});
      break;
    case Prim::layer_norm:
      s.call(name, {s.out(), s.out(1), s.in(0), s.in(1), s.in(2), rows, n,
                    literal_of(attributes.as<LayerNormAttrs>().eps, s.dtype)});
      break;
    case Prim::layer_norm_grad:
      s.call(name, {s.out(), s.out(1), s.in(0), s.in(1), s.in(2), s.in(3), rows, n});
      break;
    case Prim::cross_entropy:
      s.call(name, {s.out(), s.out(1), s.out(2), s.in(0), s.in(1), rows, n,
                    literal_of(i64, &attributes.as<CrossEntropyAttrs>().ignore_index)});
      break;
    case Prim::cross_entropy_grad:
      s.call(name, {s.out(), s.in(0), s.step.inputs[0].strides[0], s.in(1), s.in(2), rows, n,
                    literal_of(i64, &attributes.as<CrossEntropyAttrs>().ignore_index)});
      break;
    case Prim::channel_norm:
    case Prim::channel_norm_grad: {
      const auto& attrs = attributes.as<ChannelNormAttrs>();
      s.call(name, {s.out(), s.out(1), s.in(0), s.in(1), s.in(2),
                    s.step.prim == Prim::channel_norm ? literal_of(attrs.eps) : s.in(3), x.sizes[0],
                    x.sizes[1], x.sizes[2], x.sizes[3], attrs.group});
      break;
    }
    default:
      return false;
  }
  return true;
}

void write_pool(StepWriter& s) {
  const auto& attrs = s.step.attributes.as<PoolAttrs>();
  const Layout& out = s.step.outputs[0];
  s.line("const reel_pooling shape = {", text_of(attrs.rows), ", ", text_of(attrs.columns), ", ",
         out.sizes[0], ", ", out.sizes[1], ", ", flag(attrs.adaptive), ", ",
         flag(attrs.counts_padding), "};");
  const char* const name = about(s.step.prim).name;
  if (s.step.prim == Prim::max_pool) return s.call(name, {"shape", s.out(), s.out(1), s.in(0)});
  if (s.step.prim == Prim::max_pool_grad) return s.call(name, {"shape", s.out(), s.in(0), s.in(1)});
  s.call(name, {"shape", s.out(), s.in(0)});
}

void write_matrices(StepWriter& s) {
  const StoredAttributes& attributes = s.step.attributes;
  const Layout &a = s.step.inputs[0], &out = s.step.outputs[0];
  const int64_t n = row_length(a), k = row_length(out), line = lu_row_length(n);
  const int64_t count = s.step.prim == Prim::determinant ? out.numel : out.numel / (n * k);
  s.dtype = a.dtype;
  if (s.step.prim == Prim::lu) return s.call("lu", {s.out(), s.in(0), count, n, line});
  if (s.step.prim == Prim::solve) {
    const auto& attrs = attributes.as<SolveAttrs>();
    s.call("solve", {s.out(), attrs.limit == 0 ? "0" : s.in(0, {}), s.in(1), s.in(2),
                     s.scratch(f64, n * std::max<int64_t>(k, 3)), count, n, k, line,
                     flag(attrs.transposes_a), literal_of(attrs.limit)});
  } else if (s.step.prim == Prim::determinant) {
    const auto& attrs = attributes.as<DeterminantAttrs>();
    s.call("determinant",
           {s.out(), s.out(1), s.in(1), count, n, line, flag(attrs.log), flag(attrs.of_neighbour)});
  } else if (s.step.prim == Prim::cholesky) {
    s.call("cholesky", {s.out(), s.in(0), s.scratch(f64, n * (n + 1)), count, n,
                        flag(attributes.as<CholeskyAttrs>().checks)});
  } else {
    const auto& attrs = attributes.as<TriangularAttrs>();
    s.call("solve_triangular", {s.out(), s.in(0), s.in(1), s.scratch(f64, n * k), count, n, k,
                                flag(attrs.upper), flag(attrs.unit_diagonal)});
  }
}

}  // namespace

void write_kernel(StepWriter& s) {
  switch (s.step.prim) {
    case Prim::reduce:
      return write_reduction(s);
    case Prim::gather:
    case Prim::scatter_add:
      return write_indexed(s);
    case Prim::random:
      return write_random(s);
    case Prim::fourier:
      return write_fourier(s);
    case Prim::matmul:
      return write_matmul(s);
    case Prim::conv:
    case Prim::conv_input_grad:
    case Prim::conv_weight_grad:
      return write_conv(s);
    case Prim::recurrent:
    case Prim::recurrent_grad:
      return write_recurrent(s);
    case Prim::max_pool:
    case Prim::max_pool_grad:
    case Prim::avg_pool:
    case Prim::avg_pool_grad:
      return write_pool(s);
    case Prim::lu:
    case Prim::solve:
    case Prim::determinant:
    case Prim::cholesky:
    case Prim::solve_triangular:
      return write_matrices(s);
    default:
      if (s.step.callee || (!write_sequences(s) && !write_rows(s)))
        fail("save_source", name_of(s.step), " has no form in C");
  }
}

}  // namespace reel::detail::compiler::source
