#include "scheduler/pair_history.h"

#include <algorithm>

namespace fuser {
namespace {

bool contains(const std::vector<int32_t>& ids, int32_t id) { return std::ranges::find(ids, id) != ids.end(); }

}  // namespace

PairHistory::PairHistory(Groups& groups, NodeId one, NodeId other, bool force)
    : groups_(groups), force_(force), nodes_{one, other}, holders_{{{groups.owner(one)}, {groups.owner(other)}}} {}

bool PairHistory::holds(int side, GroupId id) const {
  return contains(holders_[side], id) || contains(packs_[side], id);
}

void PairHistory::listed(std::span<const Pair> candidates) {
  const auto found = std::ranges::find_if(candidates, [&](const Pair& pair) {
    return (holds(0, pair.first) && holds(1, pair.second)) || (holds(1, pair.first) && holds(0, pair.second));
  });
  if (found != candidates.end()) candidate_ = *found;
}

void PairHistory::update_holders(int side, Joining how, const Pair& pair) {
  std::vector<GroupId>& holders = holders_[side];
  if (how == Joining::kPacked) {
    if (contains(holders, pair.second)) packs_[side].push_back(pair.first);
  } else if (how == Joining::kMerged) {
    if (std::erase(holders, pair.second) > 0 && !contains(holders, pair.first)) holders.push_back(pair.first);
  } else {
    if (!contains(holders, pair.second)) holders.push_back(pair.second);
    std::erase_if(holders,
                  [&](GroupId id) { return !groups_.is_alive(id) || !contains(groups_[id].members, nodes_[side]); });
  }
}

void PairHistory::joined(Joining how, const Pair& pair) {
  const Event event{round_, how, pair};
  for (int side : {0, 1}) update_holders(side, how, pair);
  auto holds_other = [&](GroupId id) { return holds(1, id); };
  if (std::ranges::any_of(holders_[0], holds_other) || std::ranges::any_of(packs_[0], holds_other)) {
    if (!joining_) joining_ = event;
    return;
  }
  joining_.reset();
  if (how == Joining::kMerged && candidate_) check_candidate(event);
}

// A merge elsewhere can spoil the pair too, by closing a path between its two sides.
void PairHistory::check_candidate(const Event& event) {
  GroupId first = groups_.find(candidate_->first);
  GroupId second = groups_.find(candidate_->second);
  if (groups_.precedes(second, first)) std::swap(first, second);
  if (std::holds_alternative<Fusion>(evaluate(groups_, first, second, force_))) return;
  loss_ = {candidate_->saving_us, event};
  candidate_.reset();
}

}  // namespace fuser
