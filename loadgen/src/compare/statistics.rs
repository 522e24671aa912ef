//! Means and confidence intervals over repeats. Noise multiplies latencies and rates, so both are
//! taken over logarithms.

use std::f64::consts::PI;

/// How often a difference may be claimed where there is none.
pub const FALSE_POSITIVE_RATE: f64 = 0.04;
/// Means closer than this factor are a tie, however steady the runs.
const DIFFERENCE_MIN: f64 = 1.03;
/// Stands for zero, which has no logarithm.
const VALUE_MIN: f64 = 1e-9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Better,
    Worse,
    Tie,
    /// One side has a single run, so the noise is not known.
    Unknown,
}

/// The chance that Student's t is above `t`, from the finite series for whole degrees of freedom.
fn tail(t: f64, degrees: usize) -> f64 {
    let angle = (t / (degrees as f64).sqrt()).atan();
    let ((sin, cos), is_odd) = (angle.sin_cos(), degrees % 2);
    let (mut term, mut sum) = (if is_odd == 1 { cos } else { 1.0 }, 0.0);
    for power in (is_odd..degrees - 1).step_by(2) {
        sum += term;
        term *= cos * cos * (power + 1) as f64 / (power + 2) as f64;
    }
    let central = if is_odd == 1 {
        (angle + sin * sum) * 2.0 / PI
    } else {
        sin * sum
    };
    (1.0 - central) / 2.0
}

fn critical_t(chance: f64, degrees: usize) -> f64 {
    let (mut low, mut high) = (0.0_f64, 1000.0);
    for _ in 0..40 {
        let middle = low.midpoint(high);
        *(if tail(middle, degrees) > chance {
            &mut low
        } else {
            &mut high
        }) = middle;
    }
    high
}

/// One metric over the repeats of a run.
pub struct Spread {
    /// Geometric.
    pub mean: f64,
    /// Of the mean of the logarithms.
    variance: f64,
    pub runs: usize,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let finite = values.into_iter().filter(|it| it.is_finite());
        let logs = Vec::from_iter(finite.map(|it| it.max(VALUE_MIN).ln()));
        let count = Some(logs.len() as f64).filter(|it| *it > 0.0)?;
        let mean = logs.iter().sum::<f64>() / count;
        let squares: f64 = logs.iter().map(|it| (it - mean).powi(2)).sum();
        Some(Self {
            // Rounded, so that equal runs give back their value.
            mean: (mean.exp() * 1e6).round() / 1e6,
            variance: squares / (count - 1.0).max(1.0) / count,
            runs: logs.len(),
        })
    }

    /// The mean's 95% confidence interval.
    pub fn interval(&self) -> Option<(f64, f64)> {
        let degrees = Some(self.runs - 1).filter(|it| *it > 0)?;
        let factor = (critical_t(0.025, degrees) * self.variance.sqrt()).exp();
        Some((self.mean / factor, self.mean * factor))
    }

    /// Welch's test. Of equal ones, it calls this one better with at most this `chance`.
    pub fn compared_at(&self, base: &Self, higher_is_better: bool, chance: f64) -> Change {
        let difference = (self.mean.max(VALUE_MIN) / base.mean.max(VALUE_MIN)).ln();
        if difference.abs() < DIFFERENCE_MIN.ln() {
            return Change::Tie;
        }
        if self.runs.min(base.runs) < 2 {
            return Change::Unknown;
        }
        let variance = self.variance + base.variance;
        let part = |it: &Self| it.variance.powi(2) / (it.runs - 1) as f64;
        let degrees = (variance.powi(2) / (part(self) + part(base))) as usize;
        match tail(difference.abs() / variance.sqrt(), degrees.max(1)) < chance {
            false => Change::Tie,
            true if (difference > 0.0) == higher_is_better => Change::Better,
            true => Change::Worse,
        }
    }

    pub fn compared_to(&self, base: &Self, higher_is_better: bool) -> Change {
        self.compared_at(base, higher_is_better, FALSE_POSITIVE_RATE / 2.0)
    }

    /// The comparison with `base`, as in `1.20×, better`.
    pub fn describe_change(&self, base: &Self, higher_is_better: bool) -> String {
        let ratio = match self.mean / base.mean {
            ratio if ratio.is_finite() => format!("{ratio:.2}×, "),
            _ => String::new(),
        };
        ratio
            + match self.compared_to(base, higher_is_better) {
                Change::Better => "better",
                Change::Worse => "worse",
                Change::Tie => "within noise",
                Change::Unknown => "noise unknown",
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn critical_values_match_the_published_table() {
        for (degrees, expected) in [
            (1, 12.706),
            (2, 4.303),
            (3, 3.182),
            (4, 2.776),
            (9, 2.262),
            (30, 2.042),
        ] {
            assert!(
                (critical_t(0.025, degrees) - expected).abs() < 0.001,
                "{degrees}"
            );
        }
    }

    #[test]
    fn only_a_difference_beyond_the_noise_counts() {
        let base = Spread::of([100.0, 102.0, 101.0]).unwrap();
        for (runs, expected) in [
            (&[115.0, 120.0, 118.0][..], Change::Better),
            (&[80.0, 81.0], Change::Worse),
            (&[103.0, 150.0, 160.0], Change::Tie),
            (&[102.9, 103.0], Change::Tie),
            (&[150.0], Change::Unknown),
        ] {
            let spread = Spread::of(runs.iter().copied()).unwrap();
            assert_eq!(spread.compared_to(&base, true), expected, "{runs:?}");
        }
    }
}
