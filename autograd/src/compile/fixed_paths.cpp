// Adds a path to the recording of a fixed function.
//
// After `if (x > 0) a; else b;` has gone both ways, the recording has one tree with both paths. Its
// key has the cells that either path reads, so the inputs of the new path move to their positions
// there.
#include <algorithm>
#include <numeric>

#include "compile/recording.h"

namespace reel::detail::replay {
namespace {

void add_if_new(auto& list, const auto& element) {
  if (std::ranges::find(list, element) == list.end()) list.push_back(element);
}

/// Adds to `key` what `other` has beyond it. Gives the place in `key` of each input of `other`.
std::vector<size_t> merge(CacheKey& key, const CacheKey& other) {
  for (const CacheKey::UsedFlag& flag : other.flags) add_if_new(key.flags, flag);
  std::vector<size_t> places(key.arguments.size());
  std::iota(places.begin(), places.end(), 0);
  for (const CacheKey::OuterInput& input : other.outer_inputs) {
    const auto found =
        std::ranges::find_if(key.outer_inputs, [&](const CacheKey::OuterInput& known) {
          return known.cell == input.cell && known.spec == input.spec &&
                 Access::array(known.capture) == Access::array(input.capture);
        });
    places.push_back(key.arguments.size() + static_cast<size_t>(found - key.outer_inputs.begin()));
    if (found == key.outer_inputs.end()) key.outer_inputs.push_back(input);
  }
  return places;
}

void move_inputs(Graph& graph, Taping& taping, const std::vector<size_t>& places, size_t count) {
  std::vector<std::optional<size_t>> inputs(count);
  for (size_t k = 0; k < places.size(); ++k) inputs[places[k]] = graph.inputs[k];
  graph.inputs = std::move(inputs);
  for (Graph::Result& result : graph.results) {
    if (result.replaces) result.replaces = places[*result.replaces];
  }
  for (Source& source : taping.sources) {
    if (source.is_input) source.position = places[source.position];
  }
}

}  // namespace

std::shared_ptr<const Recording> with_path(std::shared_ptr<const Recording> base, Recording alone,
                                           std::shared_ptr<Path> path, Graph graph) {
  const auto made = std::make_shared<Recording>(base ? *base : alone);
  Graft outcome = Graft::differs;
  if (base) {
    CacheKey& key = made->key;
    const std::vector<size_t> places = merge(key, alone.key);
    move_inputs(graph, path->taping, places, key.arguments.size() + key.outer_inputs.size());
    for (std::mutex* mutex : alone.mutexes) add_if_new(made->mutexes, mutex);
    outcome = graft(made->tree, graph);
  }
  if (outcome == Graft::known) return base;
  std::ranges::sort(made->mutexes);
  if (!path->taping.taped_results.empty()) {
    const auto own = std::make_shared<Graph>(graph);
    own->entries.assign(own->entries.size(), {});
    path->taped = taped_path(own, path->taping.sources, path->taping.taped_results);
  }
  if (outcome == Graft::differs) {
    made->paths.clear();
    made->tree = std::move(graph);
  }
  if (path->taping.taped_results.empty())
    made->tree.first_lasting_input = made->key.arguments.size();
  made->paths.resize(segment_count(made->tree));
  made->paths.back() = std::move(path);
  made->program =
      compiler::program_of(made->tree.guards.empty() ? std::exchange(made->tree, {}) : made->tree);
  return made;
}

}  // namespace reel::detail::replay
