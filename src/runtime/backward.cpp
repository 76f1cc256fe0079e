#include "runtime/backward.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/capture.h"
#include "ops/function.h"
#include "runtime/operation.h"
#include "runtime/run.h"
#include "runtime/terms.h"

namespace voxact::detail {
Backward::Backward(Program& program, const std::vector<Pass>& passes)
    : program_(program), passes_(program.graph.nodes.size()), given_(passes_.size()) {
  for (const Pass& pass : passes) passes_[pass.result].push_back(&pass);
}

void Backward::derive() {
  const Graph& graph = program_.graph;
  Gradients& gradients = program_.gradients;
  program_.is_differentiated.resize(graph.nodes.size());
  for (const int at : graph.gradients ? graph.gradients->outputs : std::vector<int>())
    give(graph.outputs[at], gradients.seeds.emplace_back(new_like(graph.outputs[at])));
  add({graph.outputs, gradients.seeds, [](Run& /*run*/) {}});

  std::optional<int> input;
  for (int index = static_cast<int>(graph.nodes.size()) - 1; index > 0; --index) {
    if (node(index).is("input")) {
      if (input) std::ranges::move(given_[*input], std::back_inserter(given_[index]));
      input = index;
    } else if (node(index).first_column) {
      pass_on_columns(index);
    } else if (const std::optional<int> gradient = take(index)) {
      for (const Pass* pass : passes_[index]) derive(*pass, *gradient);
    }
  }
  if (input) gradients.input = take(*input);
  add({gradients.input ? std::vector{*gradients.input} : std::vector<int>(), {}, nullptr});

  std::vector<Task>& all = program_.tasks;
  std::ranges::move(std::views::reverse(preparations_), std::back_inserter(all));
  program_.forward_tasks = all.size();
  std::ranges::move(tasks_, std::back_inserter(all));
}

void Backward::derive(const Pass& pass, int gradient) {
  if (node(pass.result).is("cat")) {
    give(pass.source, columns_of(gradient, pass.column, node(pass.source).channels));
    return;
  }
  const std::optional<int> inner = derive_terms(pass, gradient, *this);
  if (!pass.operation || !inner) return;
  program_.is_differentiated[*pass.operation] = true;
  const Node& first = node(*pass.operation);
  first.operation->derive(first, pass, *inner, *this);
}

void Backward::pass_on_columns(int index) {
  const std::optional<int> gradient = take(index);
  if (!gradient) return;
  const int source = node(index).inputs[0];
  const std::optional<int> rest = take(source);
  const int whole = new_like(source);
  const int part = columns_of(whole, node(index).first_column.value_or(0), node(index).channels);
  add({{*gradient, rest.value_or(*gradient)}, {whole}, [=](Run& run) {
         const Row* const count = run.count(whole);
         const TensorView out = run.view(whole);
         apply(
             {rest ? Function::kCopy : Function::kFill, {}, {rest ? run.view(*rest) : out}, count},
             out, run.backend());
         apply({Function::kAdd, {}, {run.view(part), run.view(*gradient)}, count}, run.view(part),
               run.backend());
       }});
  give(source, whole);
}

int Backward::new_value(int rows, int channels, DType dtype) {
  const auto index = static_cast<int>(program_.values.size());
  program_.values.push_back({rows, channels, dtype, index});
  return index;
}

int Backward::new_like(int value) {
  const Value like = program_.values[value];
  const int index = new_value(like.rows, like.channels, like.dtype);
  program_.values[index].per_sample = like.per_sample;
  program_.values[index].samples = like.samples;
  return index;
}

int Backward::in_place_of(int gradient) {
  const bool is_free = program_.values[gradient].owner == gradient && holders_[gradient] == 0;
  return is_free ? gradient : new_like(gradient);
}

int Backward::columns_of(int value, int first, int count) {
  Value part = program_.values[value];
  part.column += first;
  part.channels = count;
  program_.values.push_back(part);
  return static_cast<int>(program_.values.size()) - 1;
}

int Backward::saved(int index) {
  if (passes_[index].size() != 1 || program_.values[index].owner != index) return index;
  const Pass& pass = *passes_[index][0];
  // The norm's own gradient keeps its input anyway.
  if (pass.operation || !pass.terms.measures || pass.terms.residual || !wants(index)) return index;
  if (const auto known = remade_.find(index); known != remade_.end()) return known->second;
  const int again = remade_[index] = new_like(index);
  add({{pass.source}, {again}, [pass, again](Run& run) { repeat_terms(pass, again, run); }});
  return again;
}

void Backward::give(int index, int gradient) {
  if (!wants(index)) return;
  given_[index].push_back(gradient);
  ++holders_[program_.values[gradient].owner];
}

std::optional<int> Backward::take(int index) {
  std::optional<int> total;
  for (const int part : std::exchange(given_[index], {})) {
    --holders_[program_.values[part].owner];
    if (!total) {
      total = part;
      continue;
    }
    const int sum = new_like(index);
    add({{*total, part}, {sum}, [sum, part, before = *total](Run& run) {
           apply({Function::kAdd, {}, {run.view(before), run.view(part)}, run.count(sum)},
                 run.view(sum), run.backend());
         }});
    total = sum;
  }
  return total;
}

std::optional<int> Backward::slot_for(std::optional<int> tensor) {
  const Graph& graph = program_.graph;
  if (!tensor || !graph.gradients || !graph.wants_gradient_of(*tensor)) return std::nullopt;
  const std::vector<std::string>& wanted = graph.gradients->tensors;
  const auto own =
      static_cast<int>(std::ranges::find(wanted, graph.tensors[*tensor].name) - wanted.begin());
  if (!written_slots_.insert(own).second)
    throw InvalidArgument("a tensor whose gradient is wanted must be listed once for each use");
  return own;
}

void Backward::prepare(std::function<void(Run&)> work) {
  preparations_.push_back({{}, {}, [own = std::move(work)](Run& run) {
                             const Capture::Branch branch(run.backend());
                             own(run);
                           }});
}

}  // namespace voxact::detail
