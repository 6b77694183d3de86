#include "compile/script_cache.h"

#include <reel/detail/fail.h>

#include <algorithm>
#include <map>
#include <set>

namespace reel::detail::replay {
namespace {

constexpr uint64_t longest_pause = 1024;  // in calls

std::string text_of(const Member& member) {
  const Script& script = *member.script;
  const Family& family = *member.family;
  if (!script.graph.guards.empty())
    return join(script.signature, ": paths: ", family.size.paths, "; ", describe(*family.program));
  const auto both_passes = script.taped ? script.taped->latest_gradient_program() : nullptr;
  return join(script.signature, ": ", describe(both_passes ? *both_passes : *family.program));
}

}  // namespace

std::optional<std::shared_ptr<const Catalog>> ScriptCache::begin_call(const FlatCall& call) {
  const std::lock_guard lock(mutex_);
  ++calls_;
  if (options.strict && !call.obstacle) return catalog_;
  if (call.obstacle) {
    if (options.strict) refuse_to_run_eagerly(call.obstacle);
    eager_reason_ = call.obstacle;
    return {};
  }
  for (Refusal& refusal : refusals_) {
    if (refusal.calls_left == 0 || !refusal.key.suits(call)) continue;
    --refusal.calls_left;
    return {};
  }
  if (growth_.is_worth_trying(calls_) && (catalog_ || budget_.allows_recording())) return catalog_;
  budget_.count_call(false);
  return {};
}

void ScriptCache::count_hit(const FlatCall& call, const Member& member) {
  const std::lock_guard lock(mutex_);
  member.family->last_call.store(calls_, std::memory_order_relaxed);
  budget_.count_call(true);
  growth_.count_hit(member.script->graph.ops.size());
  last_obstacle_.reset();
  for (Refusal& refusal : refusals_) {
    if (refusal.key.suits(call)) refusal.pause = 0;
  }
}

const char* ScriptCache::count_miss(const Member* branched_from) {
  const std::lock_guard lock(mutex_);
  if (branched_from) {
    const TreeSize size = branched_from->family->size;
    growth_.count_miss(size);
    if (options.strict ? !size.is_full() : growth_.allows_growth(size)) return nullptr;
    return eager_reason_ = takes_many_paths;
  }
  budget_.count_call(false);
  if (options.strict || (budget_.allows_recording() && has_room())) return nullptr;
  growth_.count_miss({});
  return eager_reason_ = keeps_changing;
}

bool ScriptCache::count_obstacle(const FlatCall& call, const Obstacle& obstacle,
                                 bool has_branched) {
  const std::lock_guard lock(mutex_);
  if (obstacle.may_pass() && !last_obstacle_) {
    last_obstacle_ = obstacle;
    return false;
  }
  if (!obstacle.may_pass()) last_obstacle_.reset();
  if (options.strict) return true;
  auto found =
      std::ranges::find_if(refusals_, [&](const Refusal& each) { return each.key.suits(call); });
  if (found == refusals_.end()) {
    budget_.count_recording(0);
    if (refusals_.size() == most_recordings) refusals_.pop_back();
    found = refusals_.insert(refusals_.begin(), {CacheKey(call), ""});
  }
  found->text = join(has_branched ? "some paths run" : signature_of(call) + ": runs",
                     " eagerly, because ", obstacle.text());
  // A function that only logs a value now and then loses no replay, since a hit ends the pause.
  found->calls_left =
      std::exchange(found->pause, std::clamp<uint64_t>(8 * found->pause, 1, longest_pause));
  return true;
}

std::vector<Member> ScriptCache::members() const {
  if (!catalog_) return {};
  std::multimap<uint64_t, const Member*, std::greater<>> by_use;
  for (const Catalog::Node& node : catalog_->nodes())
    by_use.emplace(node.member.family->last_call, &node.member);
  std::vector<Member> all;
  all.reserve(by_use.size());
  for (const auto& [call, member] : by_use) all.push_back(*member);
  return all;
}

bool ScriptCache::has_room() const {
  if (!catalog_ || catalog_->nodes().size() < most_recordings) return true;
  std::set<const Family*> busy;
  for (const Catalog::Node& node : catalog_->nodes()) {
    if (calls_ - node.member.family->last_call <= idle_calls) busy.insert(node.member.family.get());
  }
  return busy.size() < most_recordings;
}

Member ScriptCache::add(std::shared_ptr<const Script> script, const Member* relative,
                        bool replaces) {
  const bool may_join = relative && !script->graph.guards.empty();
  std::vector<std::shared_ptr<const Script>> scripts{std::move(script)};
  std::unique_lock lock(mutex_);
  const auto is_replaced = [&](const Member& member) {
    // A full tree makes way for the new one that its budget has allowed.
    return relative && ((replaces && member.script == relative->script) ||
                        (may_join && !replaces && member.family == relative->family &&
                         member.family->size.is_full()));
  };
  for (const Member& member : members()) {
    if (may_join && member.family == relative->family && !is_replaced(member))
      scripts.push_back(member.script);
  }
  lock.unlock();
  std::vector<Member> all = family_of(scripts);
  const Member added = all[0];

  lock.lock();
  added.family->last_call = calls_;
  if (may_join) growth_.count_growth(added.family->size);
  if (all.size() == 1) budget_.count_recording(added.family->size.ops);
  last_obstacle_.reset();
  std::set<const Script*> planned;
  for (const Member& member : all) planned.insert(member.script.get());
  std::set<const Family*> families{added.family.get()};
  for (Member& member : members()) {
    if (is_replaced(member) || planned.contains(member.script.get())) continue;
    if (families.size() < most_recordings) families.insert(member.family.get());
    if (families.contains(member.family.get())) all.push_back(std::move(member));
  }
  catalog_ = std::make_shared<const Catalog>(std::move(all));
  return added;
}

std::string ScriptCache::explain() {
  const std::lock_guard lock(mutex_);
  std::string text;
  const auto add_line = [&](const auto&... words) {
    text += join(text.empty() ? "" : "\n", words...);
  };
  if (eager_reason_) add_line("some calls run eagerly, because ", eager_reason_);
  for (const Refusal& refusal : refusals_) add_line(refusal.text);
  if (last_obstacle_ && refusals_.empty())
    add_line("the last call was not kept as a recording, because ", last_obstacle_->text());
  std::set<const Family*> listed;
  for (const Member& member : members()) {
    if (listed.insert(member.family.get()).second) add_line(text_of(member));
  }
  return text.empty() ? "nothing has been recorded yet" : text;
}

std::shared_ptr<ScriptCache> make_script_cache(const CompileOptions& options) {
  return std::make_shared<ScriptCache>(options);
}

std::string explain(ScriptCache& cache) { return cache.explain(); }

}  // namespace reel::detail::replay
