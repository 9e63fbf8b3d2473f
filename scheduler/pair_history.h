#pragma once

#include <array>
#include <optional>
#include <vector>

#include "scheduler/rounds.h"

namespace fuser {

// Follows two operations through the rounds.
class PairHistory final : public Observer {
 public:
  struct Event {
    int round;  // 0 is before the first
    Joining how;
    Pair pair;
  };
  // The two were a candidate, until a fusion that ranked higher was made.
  struct Loss {
    double saving_us;
    Event winner;
  };

  PairHistory(Groups& groups, NodeId one, NodeId other, bool force);

  // The groups that compute the first operation, or the second. There are several if it is recomputed.
  const std::vector<GroupId>& holders(int side) const { return holders_[side]; }
  // What brought them into one kernel, if they are in one.
  const std::optional<Event>& joining() const { return joining_; }
  const std::optional<Loss>& loss() const { return loss_; }

  void round_started(int round, int /*nodes*/) override { round_ = round; }
  void listed(std::span<const Pair> candidates) override;
  void joined(Joining how, const Pair& pair) override;
  void round_ended(Round /*counts*/) override { candidate_.reset(); }

 private:
  bool holds(int side, GroupId id) const;
  void update_holders(int side, Joining how, const Pair& pair);
  void check_candidate(const Event& event);

  Groups& groups_;
  bool force_;
  std::array<NodeId, 2> nodes_;
  std::array<std::vector<GroupId>, 2> holders_;
  std::array<std::vector<GroupId>, 2> packs_;  // the first group of each pack that a holder has joined
  int round_ = 0;
  std::optional<Pair> candidate_;  // of this round, while it can still be fused
  std::optional<Event> joining_;
  std::optional<Loss> loss_;
};

}  // namespace fuser
