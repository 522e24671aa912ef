//! Line charts, as SVG.

use maud::{Markup, html};

use crate::units::{micros, number};

const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 320.0;
const LEFT: f64 = 72.0;
const RIGHT: f64 = WIDTH - 24.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = HEIGHT - 28.0;
const TICKS_MAX: usize = 8;
const DOTS_MAX: usize = 12;

/// A palette that is safe for the common kinds of colour blindness.
const COLOURS: [&str; 7] = [
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#888888",
];

pub fn colour(number: usize) -> &'static str {
    COLOURS[number % COLOURS.len()]
}

pub struct Line {
    pub series: usize,
    /// Set for a single repeat, which is drawn behind the main line.
    pub is_faint: bool,
    pub points: Vec<(f64, f64)>,
}

/// An axis spans from its first tick to its last.
pub struct Axis {
    ticks: Vec<(f64, String)>,
    is_logarithmic: bool,
}

/// 1, 2, 5, 10, 20 and so on.
fn round_numbers() -> impl Iterator<Item = f64> + Clone {
    (-1..20).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)))
}

impl Axis {
    pub fn labelled(ticks: &[(f64, &str)]) -> Self {
        Self {
            ticks: ticks
                .iter()
                .map(|&(at, label)| (at, label.to_owned()))
                .collect(),
            is_logarithmic: false,
        }
    }

    pub fn from_zero(values: impl Iterator<Item = f64>, unit: &str) -> Self {
        let max = values.fold(0.1, f64::max);
        let step = round_numbers()
            .find(|step| step * 6.0 >= max)
            .unwrap_or(max);
        let ticks =
            (0..=(max / step - 0.02).ceil().max(1.0) as u32).map(|count| f64::from(count) * step);
        Self {
            ticks: ticks.map(|at| (at, number(at) + unit)).collect(),
            is_logarithmic: false,
        }
    }

    pub fn of_micros(values: impl Iterator<Item = f64> + Clone) -> Self {
        let (min, max) = (
            values.clone().fold(f64::MAX, f64::min).max(1.0),
            values.fold(2.0, f64::max),
        );
        let between = |candidates: Vec<f64>| {
            let last = candidates
                .partition_point(|&at| at < max)
                .min(candidates.len() - 1);
            let first = (candidates.partition_point(|&at| at <= min) - 1).min(last - 1);
            candidates[first..=last].to_vec()
        };
        let ticks = Some(between(round_numbers().collect()))
            .filter(|ticks| ticks.len() <= TICKS_MAX)
            .unwrap_or_else(|| between(round_numbers().step_by(3).collect()));
        Self {
            ticks: ticks.into_iter().map(|at| (at, micros(at))).collect(),
            is_logarithmic: true,
        }
    }

    fn place(&self, value: f64, from: f64, to: f64) -> String {
        let scale = |value: f64| {
            if self.is_logarithmic {
                value.max(1.0).ln()
            } else {
                value
            }
        };
        let (low, high) = (
            scale(self.ticks[0].0),
            scale(self.ticks[self.ticks.len() - 1].0),
        );
        format!(
            "{:.1}",
            from + (scale(value) - low) / (high - low) * (to - from)
        )
    }
}

/// Renders nothing if no line has a point. A line of few points has a dot at each.
pub fn render(title: &str, x_axis: &Axis, y_axis: &Axis, lines: &[Line]) -> Markup {
    let (x, y) = (
        |at| x_axis.place(at, LEFT, RIGHT),
        |at| y_axis.place(at, BOTTOM, TOP),
    );
    let path = |line: &Line| {
        // The first point twice, so that a line of one point shows as a dot.
        let points = line.points.first().into_iter().chain(&line.points);
        points
            .map(|&(at, value)| format!("{},{} ", x(at), y(value)))
            .collect::<String>()
    };
    html! {
        @if lines.iter().any(|line| !line.points.is_empty()) {
            figure {
                figcaption { (title) }
                svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(title) {
                    @for (at, label) in &y_axis.ticks {
                        line x1=(LEFT) x2=(RIGHT) y1=(y(*at)) y2=(y(*at)) {}
                        text x=(LEFT - 8.0) y=(y(*at)) dy="4" text-anchor="end" { (label) }
                    }
                    @for (at, label) in &x_axis.ticks {
                        line x1=(x(*at)) x2=(x(*at)) y1=(TOP) y2=(BOTTOM) {}
                        text x=(x(*at)) y=(BOTTOM + 20.0) text-anchor="middle" { (label) }
                    }
                    @for line in lines {
                        polyline.faint[line.is_faint] stroke=(colour(line.series)) points=(path(line)) {}
                        @if !line.is_faint && line.points.len() <= DOTS_MAX {
                            @for &(at, value) in &line.points {
                                circle cx=(x(at)) cy=(y(value)) r="3" fill=(colour(line.series)) {}
                            }
                        }
                    }
                }
            }
        }
    }
}
