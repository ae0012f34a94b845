//! The arithmetic of aggregates of DOUBLEs.
//!
//! Each is computed from a summary of its rows, and two summaries merge into one. Nothing is ever
//! subtracted from a summary: `1e20 + 1 - 1e20` is 0, and NaN never leaves a sum.

/// An aggregate of one DOUBLE, or of a pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Statistic {
    Sum,
    Average,
    Min,
    Max,
    VarPop,
    VarSamp,
    StddevPop,
    StddevSamp,
    CovarPop,
    CovarSamp,
    Correlation,
}

/// A few numbers that stand for any count of rows. The default stands for none.
pub(super) trait Summary: Copy + Default + std::fmt::Debug + Send + Sync + 'static {
    /// That of one row. A function of one argument is given it twice.
    fn of(x: f64, y: f64) -> Self;

    /// A count is a float too, which is exact up to 2^53 rows.
    fn count(&self) -> f64;

    /// Neither may be empty.
    fn combine(self, later: Self) -> Self;

    /// The summary may not be empty.
    fn result(self, statistic: Statistic) -> Option<f64>;

    /// All that it holds, which is its state between the stages of an aggregation.
    fn numbers(&mut self) -> impl Iterator<Item = &mut f64>;

    fn merge(self, later: Self) -> Self {
        if self.count() == 0.0 {
            later
        } else if later.count() == 0.0 {
            self
        } else {
            self.combine(later)
        }
    }
}

/// The summary for a sum or an average.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Total {
    count: f64,
    sum: f64,
}

impl Summary for Total {
    fn of(x: f64, _: f64) -> Self {
        // A sum starts from zero, so it is never -0.0.
        Self { count: 1.0, sum: 0.0 + x }
    }

    fn count(&self) -> f64 {
        self.count
    }

    fn combine(self, later: Self) -> Self {
        Self { count: self.count + later.count, sum: self.sum + later.sum }
    }

    fn result(self, statistic: Statistic) -> Option<f64> {
        Some(if statistic == Statistic::Average { self.sum / self.count } else { self.sum })
    }

    fn numbers(&mut self) -> impl Iterator<Item = &mut f64> {
        [&mut self.count, &mut self.sum].into_iter()
    }
}

/// The summary for a minimum or a maximum. NaN is above infinity, and -0.0 gives way to 0.0 in a
/// maximum, so that the order of rows does not matter.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct MinAndMax {
    count: f64,
    min: f64,
    max: f64,
}

impl Summary for MinAndMax {
    fn of(x: f64, _: f64) -> Self {
        Self { count: 1.0, min: x, max: x }
    }

    fn count(&self) -> f64 {
        self.count
    }

    fn combine(self, later: Self) -> Self {
        Self {
            count: self.count + later.count,
            min: std::cmp::min_by(self.min, later.min, f64::total_cmp),
            max: std::cmp::max_by(self.max, later.max, f64::total_cmp),
        }
    }

    fn result(self, statistic: Statistic) -> Option<f64> {
        Some(if statistic == Statistic::Min { self.min } else { self.max })
    }

    fn numbers(&mut self) -> impl Iterator<Item = &mut f64> {
        [&mut self.count, &mut self.min, &mut self.max].into_iter()
    }
}

/// The summary for a variance, a covariance or a correlation: the means, and the sums of products
/// of distances from them. Sums of raw squares would cancel when values are large and close.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Moments {
    count: f64,
    mean_x: f64,
    mean_y: f64,
    xx: f64,
    yy: f64,
    xy: f64,
}

impl Summary for Moments {
    fn of(x: f64, y: f64) -> Self {
        let distance = |value: f64| if value.is_finite() { 0.0 } else { f64::NAN };
        let xx = distance(x);
        let yy = distance(y);
        Self { count: 1.0, mean_x: x, mean_y: y, xx, yy, xy: xx * yy }
    }

    fn count(&self) -> f64 {
        self.count
    }

    fn combine(self, later: Self) -> Self {
        let count = self.count + later.count;
        let gap_x = later.mean_x - self.mean_x;
        let gap_y = later.mean_y - self.mean_y;
        let step_x = gap_x / count * later.count;
        let step_y = gap_y / count * later.count;
        // A single row is added by Welford's formula, which rounds as Spark's variance does.
        let product = |gap: f64, other_gap: f64, other_step: f64| {
            if later.count == 1.0 {
                gap * (other_gap - other_step)
            } else {
                gap * other_step * self.count
            }
        };
        Self {
            count,
            mean_x: self.mean_x + step_x,
            mean_y: self.mean_y + step_y,
            xx: self.xx + later.xx + product(gap_x, gap_x, step_x),
            yy: self.yy + later.yy + product(gap_y, gap_y, step_y),
            xy: self.xy + later.xy + product(gap_x, gap_y, step_y),
        }
    }

    fn result(self, statistic: Statistic) -> Option<f64> {
        let of_population = |products: f64| Some(products / self.count);
        let of_sample = |products: f64| (self.count > 1.0).then(|| products / (self.count - 1.0));
        match statistic {
            Statistic::VarPop => of_population(self.xx),
            Statistic::VarSamp => of_sample(self.xx),
            Statistic::StddevPop => of_population(self.xx).map(f64::sqrt),
            Statistic::StddevSamp => of_sample(self.xx).map(f64::sqrt),
            Statistic::CovarPop => of_population(self.xy),
            Statistic::CovarSamp => of_sample(self.xy),
            _ if self.count == 1.0 || self.xx == 0.0 || self.yy == 0.0 => None,
            _ => {
                // The product rounds less, but may be out of range where the roots are not.
                let product = self.xx * self.yy;
                let spread = if product.is_normal() {
                    product.sqrt()
                } else {
                    self.xx.sqrt() * self.yy.sqrt()
                };
                Some((self.xy / spread).clamp(-1.0, 1.0))
            }
        }
    }

    fn numbers(&mut self) -> impl Iterator<Item = &mut f64> {
        let Self { count, mean_x, mean_y, xx, yy, xy } = self;
        [count, mean_x, mean_y, xx, yy, xy].into_iter()
    }
}
