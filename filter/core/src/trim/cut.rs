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
const GRID_BYTES_PER_TOKEN: usize = 16;

/// Something that can be given up.
pub(super) struct Loss {
    /// Where it stands in the conversation, in bytes.
    pub offset: usize,
    pub kind: LossKind,
}

/// Rounding never reaches into losses of another kind, which are dearer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LossKind {
    ToolResult,
    OldTurn,
    StepOfNewestTurn,
}

pub(super) struct Cut {
    /// How many losses are taken, from the first.
    pub taken: usize,
    /// The room that is then left.
    pub spare: usize,
}

/// Takes enough of `losses` that the rest cost at most `room`, and then more, up to the next line
/// of the grid for `budget`.
pub(super) fn stable_cut(
    losses: &[Loss],
    room: usize,
    budget: usize,
    cost: impl Fn(usize) -> usize,
) -> Cut {
    let least = least_cut(losses.len(), room, &cost);
    let Some(last) = least.taken.checked_sub(1).and_then(|last| losses.get(last)) else {
        return least;
    };

    let period = budget.saturating_mul(GRID_BYTES_PER_TOKEN);
    let into_period = last.offset.checked_rem(period).unwrap_or(0);
    let origin = last.offset.saturating_sub(into_period);
    let first_on_grid = losses.partition_point(|loss| loss.offset < origin);
    let given_up = sum((first_on_grid..least.taken).map(&cost));
    let step = budget.saturating_mul(STEP_PERCENT) / 100;
    let to_grid_line = given_up
        .checked_next_multiple_of(step)
        .map_or_default(|line| line.saturating_sub(given_up));

    let mut taken = least.taken;
    let mut extra: usize = 0;
    while let Some(loss) = losses.get(taken)
        && loss.kind == last.kind
    {
        let with_loss = extra.saturating_add(cost(taken));
        if with_loss > to_grid_line || loss.offset.saturating_sub(origin) >= period {
            break;
        }
        taken = taken.saturating_add(1);
        extra = with_loss;
    }
    // When a long question leaves little room, the recent turns are worth more than a warm cache.
    if extra > room.saturating_sub(room / 3) {
        return least;
    }
    Cut {
        taken,
        spare: least.spare.saturating_add(extra),
    }
}

/// Keeps as many as fit `room`, from the newest, so that older ones are never counted.
fn least_cut(count: usize, room: usize, cost: impl Fn(usize) -> usize) -> Cut {
    let mut cut = Cut {
        taken: count,
        spare: room,
    };
    for loss in (0..count).rev() {
        let Some(spare) = cut.spare.checked_sub(cost(loss)) else {
            break;
        };
        cut = Cut { taken: loss, spare };
    }
    cut
}
