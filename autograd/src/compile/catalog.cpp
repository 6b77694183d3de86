#include "compile/catalog.h"

#include <algorithm>
#include <map>

namespace reel::detail::replay {
namespace {

/// Gives each input of each script a position among the program's. Scripts that begin alike number
/// their inputs alike, so an input goes by its number and its layout. Returns the number of
/// positions that hold arguments, which come first.
size_t number_inputs(std::vector<Member>& members, Family& family) {
  std::multimap<size_t, std::pair<const Layout*, size_t>> known;  // by value
  size_t argument_count = 0;
  for (const bool are_arguments : {true, false}) {
    for (Member& member : members) {
      const Script& script = *member.script;
      for (size_t k = member.positions.size();
           k < (are_arguments ? script.argument_count : script.graph.inputs.size()); ++k) {
        const size_t value = *script.graph.inputs[k];
        const Layout& layout = *script.graph.values[value].layout;
        auto [found, end] = known.equal_range(value);
        while (found != end && !same_layout(*found->second.first, layout)) ++found;
        if (found == end) found = known.emplace(value, std::pair(&layout, family.input_count++));
        member.positions.push_back(found->second.second);
      }
    }
    if (are_arguments) argument_count = family.input_count;
  }
  return argument_count;
}

/// The script's graph, with its inputs at their positions in the program.
Graph graph_in_family(const Member& member, size_t input_count) {
  Graph graph = member.script->graph;
  std::vector<std::optional<size_t>> inputs(input_count);
  for (size_t k = 0; k < member.positions.size(); ++k)
    inputs[member.positions[k]] = graph.inputs[k];
  graph.inputs = std::move(inputs);
  for (Graph::Result& result : graph.results) {
    if (result.replaces) result.replaces = member.positions[*result.replaces];
  }
  return graph;
}

std::vector<size_t> segments_in(const Graph& tree, const Script& script) {
  std::vector<size_t> segments{0};
  for (const Graph::Guard& own : script.graph.guards) {
    const auto guard = std::ranges::find(tree.guards, segments.back(), &Graph::Guard::segment);
    segments.push_back(*guard->next[outcome_of(own) ? 1 : 0]);
  }
  return segments;
}

/// The first position from `at` on where the scripts differ.
Position first_difference(const Script& a, const Script& b, Position at) {
  while (same_event(a, b, at)) ++(a.event_at(at) == Script::Event::op ? at.op : at.segment);
  return at;
}

}  // namespace

std::vector<Member> family_of(const std::vector<std::shared_ptr<const Script>>& scripts) {
  const auto family = std::make_shared<Family>();
  std::vector<Member> candidates, members;
  candidates.reserve(scripts.size());
  for (const auto& script : scripts) candidates.push_back({script, family});
  const size_t argument_count = number_inputs(candidates, *family);
  Graph tree;
  for (Member& member : candidates) {
    Graph path = graph_in_family(member, family->input_count);
    if (members.empty()) {
      tree = std::move(path);
    } else if (graft(tree, path) != Graft::grown) {
      continue;
    }
    member.segments = segments_in(tree, *member.script);
    members.push_back(std::move(member));
  }
  if (!scripts[0]->taped) tree.first_lasting_input = argument_count;
  family->size = {members.size(), tree.ops.size(), scripts[0]->graph.ops.size()};
  family->program = compiler::program_of(std::move(tree));
  return members;
}

Catalog::Catalog(std::vector<Member> members) {
  nodes_.reserve(members.size());  // since the forks point to the nodes
  for (Member& member : members) {
    nodes_.push_back({std::move(member)});
    if (nodes_.size() > 1) attach(nodes_.back());
  }
}

void Catalog::attach(const Node& added) {
  const Script& script = *added.member.script;
  Node* parent = nodes_.data();
  for (Position at;;) {
    at = first_difference(*parent->member.script, script, at);
    const auto fork = std::ranges::find_if(parent->forks, [&](const auto& each) {
      return each.first == at.event() && same_event(*each.second->member.script, script, at);
    });
    if (fork == parent->forks.end()) {
      parent->forks.emplace_back(at.event(), &added);
      return;
    }
    parent = &nodes_[fork->second - nodes_.data()];
  }
}

}  // namespace reel::detail::replay
