// The windows of a convolution as the rows of a matrix.
//
// Some windows at a time are copied into a buffer, with zeros for their padding. Only the inner axes are unfolded:
// along the first axis, a window is a dense row that overlaps the next one.
#pragma once
#include <array>

#include "matrix.h"
#include "threads.h"

// A value for each axis that a window slides along. Axes that a convolution lacks come last, and have size 1.
template <typename T>
using ByAxis = std::array<T, 3>;

struct Window {
  Index size = 1, stride = 1, dilation = 1;
};

// The windows of one sequence along one axis.
struct Span {
  Index count = 1;
  Index start = 0;   // the position of the first window's first tap, which is negative in the padding
  Index length = 1;  // positions from here on are read as 0
  Index target = 0;  // the position of the first window's result

  bool holds(Index position) const { return 0 <= position && position < length; }
};

// Floats with the axes [sequences, three axes of `sizes`, channels].
struct Grid {
  float* data;
  ByAxis<Index> sizes;
  Index channels;

  Index offset(Index sequence, Index first, Index second = 0, Index third = 0) const {
    return (((sequence * sizes[0] + first) * sizes[1] + second) * sizes[2] + third) * channels;
  }
};

// Some windows, and where their results belong.
struct WindowBlock {
  Matrix windows;  // [windows, taps * channels of a group], for the first group
  Index group_stride;
  Axis targets;  // the offset of each window's result

  WindowBlock part(Index first, Index count) const {
    return {{windows.data, windows.rows.part(first, count), windows.columns}, group_stride, targets.part(first, count)};
  }
};

// One pass of windows over `source`, whose results lie `target_steps` apart in `target`.
struct Sweep {
  Grid source, target;
  Index groups;
  ByAxis<Window> windows;
  std::vector<ByAxis<Span>> spans;  // by sequence
  ByAxis<Index> target_steps = {1, 1, 1};

  Index taps() const { return windows[0].size * windows[1].size * windows[2].size; }
  Index depth() const { return taps() * (source.channels / groups); }
};

// Cuts a sweep into blocks that stay in the cache. The cuts depend only on the shapes, never on the threads.
//
// A block is made of pieces, each some consecutive windows of one sequence along the first axis. The buffer has the
// axes [groups, pieces, windows along the inner axes, slots, taps of the inner axes, channels of a group], where a slot
// holds one position of the first axis.
class WindowBlocks {
 public:
  explicit WindowBlocks(const Sweep& sweep)
      : sweep_(sweep),
        window_(sweep.windows[0]),
        overlaps_(window_.dilation == 1 && window_.stride <= window_.size),
        slots_apart_(overlaps_ ? window_.stride : window_.size),
        slot_floats_(sweep.depth() / window_.size) {}

  // Calls `body` with one block after another.
  void for_each(const std::function<void(const WindowBlock&)>& body) {
    for (Index sequence = 0; sequence < Index(sweep_.spans.size()); sequence++) {
      const ByAxis<Span>& spans = sweep_.spans[sequence];
      const Index across = spans[1].count * spans[2].count;
      if (!across) continue;
      const Index longest = std::max(ceil_div(PIECE_FLOATS, across * slots_apart_ * slot_floats_ * sweep_.groups),
                                     2 * window_.size / slots_apart_);  // pieces repeat the slots that they share
      for (Index first = 0; first < spans[0].count; first += longest) {
        add_piece(sequence, first, std::min(longest, spans[0].count - first));
        if (floats_ * sweep_.groups >= BLOCK_FLOATS && Index(rows_.size()) >= LEAST_ROWS) flush(body);
      }
    }
    if (!pieces_.empty()) flush(body);
  }

 private:
  static constexpr Index PIECE_FLOATS = 1 << 15, BLOCK_FLOATS = 1 << 20, LEAST_ROWS = 512;

  struct Piece {
    Index sequence, first_window, slots, offset;
  };
  struct Slot {
    Index piece, number;
  };

  void add_piece(Index sequence, Index first, Index count) {
    const ByAxis<Span>& spans = sweep_.spans[sequence];
    const Index slots = (count - 1) * slots_apart_ + window_.size;
    auto target = [&](int axis, Index window) { return spans[axis].target + window * sweep_.target_steps[axis]; };
    for (Index window = 0; window < count; window++)
      for (Index second = 0, across = 0; second < spans[1].count; second++)
        for (Index third = 0; third < spans[2].count; third++, across++) {
          rows_.push_back(floats_ + (across * slots + window * slots_apart_) * slot_floats_);
          targets_.push_back(
              sweep_.target.offset(sequence, target(0, first + window), target(1, second), target(2, third)));
        }
    for (Index slot = 0; slot < slots; slot++) slots_.push_back({Index(pieces_.size()), slot});
    pieces_.push_back({sequence, first, slots, floats_});
    floats_ += spans[1].count * spans[2].count * slots * slot_floats_;
  }

  void flush(const std::function<void(const WindowBlock&)>& body) {
    buffer_.reserve(floats_ * sweep_.groups);
    const Index slots = slots_.size(), rows = rows_.size();
    in_parallel(slots, chunk_size(floats_ * sweep_.groups / slots), [&](Index first, Index end) {
      for (Index at = first; at < end; at++) fill_slot(pieces_[slots_[at].piece], slots_[at].number);
    });
    body({{buffer_.data(), {rows, 0, rows_.data()}, {sweep_.depth(), 1}}, floats_, {rows, 0, targets_.data()}});
    pieces_.clear();
    slots_.clear();
    rows_.clear();
    targets_.clear();
    floats_ = 0;
  }

  // Copies one position of the first axis into all windows of a piece along the inner axes.
  void fill_slot(const Piece& piece, Index slot) const {
    const ByAxis<Span> spans = sweep_.spans[piece.sequence];
    const ByAxis<Window> windows = sweep_.windows;
    const Index groups = sweep_.groups, width = sweep_.source.channels / groups;
    auto position = [&](int axis, Index window, Index tap) {
      return spans[axis].start + window * windows[axis].stride + tap * windows[axis].dilation;
    };
    const Index at0 = overlaps_ ? position(0, piece.first_window, slot)
                                : position(0, piece.first_window + slot / window_.size, slot % window_.size);
    const Index windows_apart = piece.slots * slot_floats_;
    float* const start = buffer_.data() + piece.offset + slot * slot_floats_;
    // The second axis is the innermost loop, as there may be only one channel and no third axis.
    for (Index group = 0; group < groups; group++)
      for (Index third = 0; third < spans[2].count; third++)
        for (Index tap = 0; tap < windows[1].size * windows[2].size; tap++) {
          const Index tap1 = tap / windows[2].size, at2 = position(2, third, tap % windows[2].size);
          const bool is_inside = spans[0].holds(at0) && spans[2].holds(at2);
          const Index from = sweep_.source.offset(piece.sequence, at0, 0, at2) + group * width;
          const Index from_step = sweep_.source.offset(0, 0, 1);
          for (Index second = 0; second < spans[1].count; second++) {
            float* to = start + group * floats_ + (second * spans[2].count + third) * windows_apart + tap * width;
            const Index at1 = position(1, second, tap1);
            if (!is_inside || !spans[1].holds(at1))
              std::fill_n(to, width, 0.f);
            else if (width == 1)
              *to = sweep_.source.data[from + at1 * from_step];
            else
              std::copy_n(sweep_.source.data + from + at1 * from_step, width, to);
          }
        }
  }

  const Sweep& sweep_;
  const Window window_;  // along the first axis
  const bool overlaps_;  // or else each window has slots of its own
  const Index slots_apart_, slot_floats_;
  std::vector<Piece> pieces_;
  std::vector<Slot> slots_;
  std::vector<Index> rows_, targets_;
  Index floats_ = 0;  // of one group
  Buffer buffer_;
};
