//! An immutable list whose versions share their parts.
//!
//! A loop still holds the old tensor array while it writes the new one, so the array cannot change in place, and
//! copying it in each step would take quadratic time. A rope makes each change in logarithmic time instead.
//!
//! It is an AVL tree with the items in its leaves, and every change is made of [`Rope::slice`] and [`Rope::concat`].
//! Its height is logarithmic too, which bounds the recursion here and in dropping it.

use std::ops::Range;
use std::sync::Arc;

use crate::Result;
use crate::scope::{Budget, Charge};

/// A list of items and vacant places.
pub(super) struct Rope<T>(Option<Arc<Node<T>>>);

struct Node<T> {
    content: Content<T>,
    /// The number of places below this node, which is at least one.
    len: usize,
    /// The length of the longest path to a leaf.
    height: usize,
    /// The share of the memory limit that pays for this node.
    _charge: Option<Charge>,
}

enum Content<T> {
    Item(T),
    /// Any number of vacant places.
    Gap,
    /// Two ropes that are not empty, and whose heights differ by at most one.
    Branch {
        left: Rope<T>,
        right: Rope<T>,
    },
}

impl<T> Clone for Rope<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Rope<T> {
    pub const EMPTY: Self = Self(None);

    /// The number of places, vacant ones included.
    pub fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |node| node.len)
    }

    /// The item at an index, unless that place is vacant or beyond the end.
    pub fn get(&self, index: usize) -> Option<&T> {
        match &self.0.as_ref()?.content {
            Content::Item(item) if index == 0 => Some(item),
            Content::Item(_) | Content::Gap => None,
            Content::Branch { left, .. } if index < left.len() => left.get(index),
            Content::Branch { left, right } => right.get(index - left.len()),
        }
    }

    /// The list with an item at an index. Any places between the end and that index are vacant.
    pub fn with_item(&self, index: usize, item: T) -> Result<Self> {
        let before = self.slice(0..index)?;
        let gap = Self::gap(index - before.len())?;
        let item = Self::node(Content::Item(item), 1, 0)?;
        let after = self.slice(index + 1..self.len())?;
        before.concat(&gap)?.concat(&item)?.concat(&after)
    }

    /// The list without the place at an index.
    pub fn without(&self, index: usize) -> Result<Self> {
        let before = self.slice(0..index)?;
        let after = self.slice(index + 1..self.len())?;
        before.concat(&after)
    }

    /// The places in a range, as far as the list has them.
    pub fn slice(&self, range: Range<usize>) -> Result<Self> {
        let start = range.start;
        let end = range.end.min(self.len());
        if start >= end {
            return Ok(Self::EMPTY);
        }
        if end - start == self.len() {
            return Ok(self.clone());
        }
        // The only leaf that can be cut is a gap.
        let Some([left, right]) = self.children() else { return Self::gap(end - start) };
        let from_left = left.slice(start..end)?;
        let from_right = right.slice(start.saturating_sub(left.len())..end.saturating_sub(left.len()))?;
        from_left.concat(&from_right)
    }

    /// This list and then another. The lower tree is attached to the facing side of the higher one, at its own height.
    fn concat(&self, other: &Self) -> Result<Self> {
        if self.len() == 0 {
            return Ok(other.clone());
        }
        if other.len() == 0 {
            return Ok(self.clone());
        }
        if let Some([left, right]) = self.children_if_taller_than(other) {
            return Self::rebalanced(left, &right.concat(other)?);
        }
        if let Some([left, right]) = other.children_if_taller_than(self) {
            return Self::rebalanced(&self.concat(left)?, right);
        }
        Self::branch(self, other)
    }

    /// Joins two trees whose heights differ by at most two, with the rotations of an AVL tree.
    fn rebalanced(left: &Self, right: &Self) -> Result<Self> {
        if let Some([outer, inner]) = left.children_if_taller_than(right) {
            return match inner.children() {
                Some([first, second]) if inner.height() > outer.height() => {
                    Self::branch(&Self::branch(outer, first)?, &Self::branch(second, right)?)
                }
                _ => Self::branch(outer, &Self::branch(inner, right)?),
            };
        }
        if let Some([inner, outer]) = right.children_if_taller_than(left) {
            return match inner.children() {
                Some([first, second]) if inner.height() > outer.height() => {
                    Self::branch(&Self::branch(left, first)?, &Self::branch(second, outer)?)
                }
                _ => Self::branch(&Self::branch(left, inner)?, outer),
            };
        }
        Self::branch(left, right)
    }

    fn height(&self) -> usize {
        self.0.as_ref().map_or(0, |node| node.height)
    }

    /// The two halves of a branch.
    fn children(&self) -> Option<[&Self; 2]> {
        match &self.0.as_ref()?.content {
            Content::Branch { left, right } => Some([left, right]),
            _ => None,
        }
    }

    /// The two halves, if this tree is too high to be the sibling of `other`.
    fn children_if_taller_than(&self, other: &Self) -> Option<[&Self; 2]> {
        if self.height() > other.height() + 1 { self.children() } else { None }
    }

    fn gap(len: usize) -> Result<Self> {
        if len == 0 { Ok(Self::EMPTY) } else { Self::node(Content::Gap, len, 0) }
    }

    fn branch(left: &Self, right: &Self) -> Result<Self> {
        let content = Content::Branch { left: left.clone(), right: right.clone() };
        Self::node(content, left.len() + right.len(), 1 + left.height().max(right.height()))
    }

    fn node(content: Content<T>, len: usize, height: usize) -> Result<Self> {
        let _charge = Budget::charge(size_of::<Node<T>>())?;
        Ok(Self(Some(Arc::new(Node { content, len, height, _charge }))))
    }
}

#[cfg(test)]
mod tests {
    use rand_mt::Mt64;

    use super::*;

    fn assert_balanced(rope: &Rope<u32>) {
        let Some([left, right]) = rope.children() else { return };
        assert!(left.height().abs_diff(right.height()) <= 1);
        assert_balanced(left);
        assert_balanced(right);
    }

    fn assert_holds(rope: &Rope<u32>, list: &[Option<u32>]) {
        let items: Vec<_> = (0..rope.len()).map(|index| rope.get(index).copied()).collect();
        assert_eq!(items, list);
        assert_eq!(rope.get(rope.len()), None);
    }

    #[test]
    fn a_rope_acts_as_a_list_stays_balanced_and_keeps_its_old_versions() {
        let mut random = Mt64::new(1);
        let mut below = |bound: usize| random.next_u64() as usize % bound;
        let mut rope = Rope::EMPTY;
        let mut list = Vec::new();
        for item in 0..2000 {
            let old_rope = rope.clone();
            let old_list = list.clone();
            let change = below(40);
            if change == 0 {
                let range = below(list.len() / 4 + 1)..list.len() - below(list.len() / 4 + 1);
                rope = rope.slice(range.clone()).unwrap();
                list = list[range].to_vec();
            } else if change < 8 && !list.is_empty() {
                let index = below(list.len());
                rope = rope.without(index).unwrap();
                list.remove(index);
            } else {
                let index = if change < 20 { below(list.len() + 1) } else { list.len() + below(4) };
                rope = rope.with_item(index, item).unwrap();
                list.resize(list.len().max(index + 1), None);
                list[index] = Some(item);
            }
            assert_balanced(&rope);
            assert_holds(&rope, &list);
            assert_holds(&old_rope, &old_list);
        }
    }
}
