//! Chooses how much to cut so that consecutive turns of a chat choose the same.
//!
//! Cutting no more than needed would move the cut on every turn, and the model server would
//! recompute the whole prompt each time. So the cut is rounded up to a grid that is laid from the
//! start of the chat. No state is needed: the start of a chat is the same in every turn.

use crate::tokens::sum;

/// The grid's step as a share of the budget. A chat past the window then uses 55% to 100% of it.
const STEP_PERCENT: usize = 45;
/// The grid is laid anew after this many bytes for each token of budget, so that ancient history is
/// never counted.
const GRID_BYTES_A_TOKEN: usize = 16;

/// Something that can be given up.
pub(super) struct Loss {
    /// Where it stands in the conversation, in bytes.
    pub offset: usize,
    /// Rounding never reaches into losses of another kind, which are dearer.
    pub kind: u8,
}

/// How many of `losses` to take, from the first, so that the rest cost at most `room`. Also what
/// room is then left.
pub(super) fn stable_cut(
    losses: &[Loss],
    cost: impl Fn(usize) -> usize,
    room: usize,
    budget: usize,
) -> (usize, usize) {
    let mut spare = room;
    let last_needed = (0..losses.len()).rev().find(|&loss| {
        spare
            .checked_sub(cost(loss))
            .map(|left| spare = left)
            .is_none()
    });
    let Some((needed, last)) =
        last_needed.and_then(|loss| Some((loss.saturating_add(1), losses.get(loss)?)))
    else {
        return (0, spare);
    };

    let period = budget.saturating_mul(GRID_BYTES_A_TOKEN);
    let origin = last
        .offset
        .saturating_sub(last.offset.checked_rem(period).unwrap_or(0));
    let given_up = sum((losses.partition_point(|loss| loss.offset < origin)..needed).map(&cost));
    let step = budget.saturating_mul(STEP_PERCENT) / 100;
    let to_grid_line = given_up
        .checked_next_multiple_of(step)
        .map_or(0, |line| line.saturating_sub(given_up));

    let (mut taken, mut extra) = (needed, 0_usize);
    for loss in losses
        .iter()
        .skip(needed)
        .take_while(|loss| loss.kind == last.kind)
    {
        let with_it = extra.saturating_add(cost(taken));
        if with_it > to_grid_line || loss.offset.saturating_sub(origin) >= period {
            break;
        }
        (taken, extra) = (taken.saturating_add(1), with_it);
    }
    // When a long question leaves little room, the recent turns are worth more than a warm cache.
    if extra > room.saturating_sub(room / 3) {
        (needed, spare)
    } else {
        (taken, spare.saturating_add(extra))
    }
}
