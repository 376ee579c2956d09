//! Draws the results as an SVG: a column for each scenario, a row for each measure.
//! A row has one scale, so that its panels can be compared by eye.

use indicatif::HumanCount;

use crate::{
    figures::Figures,
    report::{Results, time},
    scenario::Scenario,
};

const WIDTH: f64 = 926.0;
const LEFT: f64 = 196.0;
const TOP: f64 = 116.0;
const PANEL_WIDTH: f64 = 168.0;
const PANEL_HEIGHT: f64 = 72.0;
const COLUMN_STEP: f64 = 182.0;
const ROW_STEP: f64 = 108.0;

/// The chart brings its own background, so it is legible whichever theme the page has.
const STYLE: &str = include_str!("chart.css");

/// One measure.
struct Row {
    title: &'static str,
    unit: &'static str,
    /// The values and labels of the grid lines, evenly spaced from bottom to top.
    ticks: Vec<(f64, String)>,
    logarithmic: bool,
    series: Vec<Series>,
    /// A level to mark in the scenarios that have a cache.
    limit: Option<u32>,
    /// The figure for a whole run, written above its panel.
    summary: fn(&Figures) -> String,
}

/// A line's name, its CSS class and its value in a sample.
struct Series(&'static str, &'static str, fn(&Figures) -> f64);

fn rows(results: &Results) -> [Row; 4] {
    let percents = |top: f64| [0.0, top / 2.0, top].map(|at| (at, format!("{at}%"))).into();
    let samples = results.runs.iter().flat_map(|run| &run.timeline);
    let most_cpu = samples.map(Figures::postgres_cpu).fold(1.0, f64::max);
    [
        Row {
            title: "PostgreSQL CPU",
            unit: "100% is one core",
            ticks: percents((most_cpu / 100.0).ceil() * 100.0),
            logarithmic: false,
            series: vec![Series("", "orange", Figures::postgres_cpu)],
            limit: None,
            summary: |f| format!("mean {:.1}%", f.postgres_cpu()),
        },
        Row {
            title: "Read latency",
            unit: "log scale",
            ticks: [(1e-5, "10 µs"), (1e-3, "1 ms"), (0.1, "100 ms"), (10.0, "10 s")]
                .map(|(at, label)| (at, label.to_owned()))
                .into(),
            logarithmic: true,
            series: vec![
                Series("p99", "blue", |f| f.p99.as_secs_f64()),
                Series("p50", "grey", |f| f.p50.as_secs_f64()),
            ],
            limit: None,
            summary: |f| format!("p99 {}", time(f.p99)),
        },
        Row {
            title: "Origin concurrency",
            unit: "log scale",
            ticks: [1.0, 10.0, 100.0, 1000.0].map(|at| (at, at.to_string())).into(),
            logarithmic: true,
            series: vec![Series("", "purple", |f| f.sample.origin_peak as f64)],
            limit: Some(results.limit()),
            summary: |f| format!("peak {}", f.sample.origin_peak),
        },
        Row {
            title: "Share of reads",
            unit: "",
            ticks: percents(100.0),
            logarithmic: false,
            series: vec![
                Series("absorbed", "green", Figures::absorbed),
                Series("rejected or dropped", "red", Figures::failed),
            ],
            limit: None,
            summary: |f| match f.reads - f.answered {
                0 => format!("{:.1}% absorbed, 0 failed", f.absorbed()),
                failed => format!("{:.0}% absorbed, {} failed", f.absorbed(), HumanCount(failed)),
            },
        },
    ]
}

/// The whole document.
pub fn svg(results: &Results) -> String {
    let rows = rows(results);
    let bottom = TOP + ROW_STEP * (rows.len() - 1) as f64 + PANEL_HEIGHT;
    let height = bottom + 34.0;
    let title = format!(
        "A shop over PostgreSQL at {} requests a minute",
        HumanCount(results.options.rate.into())
    );
    let mut subtitle =
        format!("Open-loop Zipf traffic with writes. Everything shares {} cores", results.cores);
    subtitle += match [Scenario::NoCache, Scenario::Warm].map(|run| results.saturated(run)) {
        [_, true] => ", which are saturated even with a warm cache.",
        [true, _] => ", which are saturated with no cache.",
        _ => ".",
    };

    let mut svg = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img">"#
        ),
        format!("<title>{title}</title>\n<style>\n{STYLE}</style>"),
        r#"<rect class="page" width="100%" height="100%" rx="8"/>"#.to_owned(),
        text("title", 16.0, 30.0, &title),
        text("note", 16.0, 50.0, &subtitle),
    ];
    let column = |scenario: Scenario| LEFT + COLUMN_STEP * f64::from(scenario as u8);
    for scenario in Scenario::ALL {
        let (x, end) = (column(scenario), format!("{} s", results.options.seconds));
        svg.push(text("heading", x, TOP - 30.0, scenario.name()));
        svg.push(text("note", x, bottom + 17.0, "0"));
        svg.push(text("note end", x + PANEL_WIDTH, bottom + 17.0, &end));
    }
    let midway = column(Scenario::RedisStopped) + PANEL_WIDTH / 2.0;
    svg.push(text("note middle", midway, bottom + 17.0, "Redis killed"));

    for (index, row) in rows.iter().enumerate() {
        let y = TOP + ROW_STEP * index as f64;
        svg.push(group(0.0, y, &row.legend()));
        for scenario in Scenario::ALL {
            svg.push(group(column(scenario), y, &row.panel(results, scenario)));
        }
    }
    svg.join("\n") + "\n</svg>\n"
}

impl Row {
    /// How far below the top of a panel a value lies. One off the scale lies on its edge.
    fn y(&self, value: f64) -> f64 {
        let scale = |value: f64| if self.logarithmic { value.ln() } else { value };
        let (low, high) = (scale(self.ticks[0].0), scale(self.ticks[self.ticks.len() - 1].0));
        PANEL_HEIGHT * ((high - scale(value)) / (high - low)).clamp(0.0, 1.0)
    }

    /// The title, the names of the lines and the scale, left of the panels.
    fn legend(&self) -> Vec<String> {
        let mut svg = vec![text("heading", 16.0, -7.0, self.title)];
        let names = self.series.iter().map(|Series(name, colour, _)| (*name, *colour));
        let lines = names.chain([(self.unit, "note")]).filter(|(name, _)| !name.is_empty());
        for (index, (name, class)) in lines.enumerate() {
            svg.push(text(class, 16.0, 12.0 + 16.0 * index as f64, name));
        }
        for (value, label) in &self.ticks {
            svg.push(text("tick end", LEFT - 6.0, self.y(*value) + 4.0, label));
        }
        svg
    }

    fn panel(&self, results: &Results, scenario: Scenario) -> Vec<String> {
        let run = results.run(scenario);
        let level = |class, value| path(class, &format!("M0 {:.1}H{PANEL_WIDTH}", self.y(value)));
        let mut svg = vec![
            text("figure", 0.0, -7.0, &(self.summary)(&run.total)),
            path("panel", &format!("M0 0H{PANEL_WIDTH}V{PANEL_HEIGHT}H0Z")),
        ];
        svg.extend(self.ticks.iter().map(|(value, _)| level("grid", *value)));
        if scenario == Scenario::RedisStopped {
            svg.push(path("mark", &format!("M{} 0V{PANEL_HEIGHT}", PANEL_WIDTH / 2.0)));
        }
        if let Some(limit) = self.limit.filter(|_| scenario != Scenario::NoCache) {
            svg.push(level("mark", limit.into()));
            let y = self.y(limit.into()) - 5.0;
            svg.push(text("tick end", PANEL_WIDTH - 4.0, y, &format!("limit {limit}")));
        }
        for Series(_, colour, value) in self.series.iter().rev() {
            let points = run.timeline.iter().filter(|figures| figures.reads > 0).map(|figures| {
                let middle = (figures.sample.from + figures.sample.to) / 2;
                let x = PANEL_WIDTH * middle.div_duration_f64(results.options.length()).min(1.0);
                format!("{x:.1} {:.1}", self.y(value(figures)))
            });
            let points = points.collect::<Vec<_>>().join(" ");
            svg.push(path(&format!("line {colour}"), &format!("M{points}")));
        }
        svg
    }
}

fn group(x: f64, y: f64, parts: &[String]) -> String {
    format!("<g transform=\"translate({x} {y})\">\n{}\n</g>", parts.join("\n"))
}

fn path(class: &str, shape: &str) -> String {
    format!(r#"<path class="{class}" d="{shape}"/>"#)
}

fn text(class: &str, x: f64, y: f64, text: &str) -> String {
    format!(r#"<text class="{class}" x="{x}" y="{y:.1}">{text}</text>"#)
}
