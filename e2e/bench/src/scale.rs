//! A change converging on many simulated nodes, on the real API server.

use meshpath_e2e::{Lab, checkout, policy};
use plotters::prelude::*;

use crate::{
    driver::{self, Task},
    mebibytes, quietly,
};

const SERIES: [(&str, RGBColor); 4] = [
    ("MeshPath, default rollout", RGBColor(0, 90, 181)),
    ("MeshPath, all at once", RGBColor(220, 50, 32)),
    ("bare writes, in the same batches", RGBColor(140, 185, 230)),
    ("bare writes, all at once", RGBColor(245, 165, 150)),
];

pub fn run(sizes: &[usize]) {
    let points: Vec<_> = sizes.iter().map(|&nodes| (nodes as f64, measure(nodes))).collect();
    plot(&points).unwrap();
    println!("The plot is target/scaling.svg");
}

/// The seconds for each of the series.
fn measure(nodes: usize) -> Vec<f64> {
    let lab = quietly(Lab::api_server());
    lab.install_crds();
    let operator = lab.spawn_operator();
    lab.apply(&policy("p", "{guard: {}, buffers: {rmemMax: 7Mi}}"));
    driver::inside(&lab, Task::Populate, nodes);
    // A new process, so that its peak includes listing everything.
    operator.stop();
    let operator = lab.spawn_operator();
    let ours = driver::inside(&lab, Task::Converge, nodes);
    let [resident, peak] = ["VmRSS", "VmHWM"].map(|field| mebibytes(&lab.lan(), operator.pid(), field));
    let status = lab.get("mpp p")["status"].clone();
    assert_eq!(status["appliedNodes"], nodes);
    operator.stop();
    let bare = driver::inside(&lab, Task::Bare, nodes);

    let seconds: Vec<_> = [&ours[0], &ours[1], &bare[0], &bare[1]].map(|value| value.as_f64().unwrap()).into();
    for (index, how) in ["default rollout", "all at once"].into_iter().enumerate() {
        let (ours, bare) = (seconds[index], seconds[index + 2]);
        println!("{nodes} nodes, {how}: {ours:.2} s; bare {bare:.2} s; {:.2}x", ours / bare);
    }
    println!(
        "  operator: {resident:.0} MiB resident, {peak:.0} at its peak; policy status {} bytes",
        status.to_string().len()
    );
    seconds
}

fn plot(points: &[(f64, Vec<f64>)]) -> Result<(), Box<dyn std::error::Error>> {
    let path = checkout().join("target/scaling.svg");
    let page = SVGBackend::new(&path, (640, 380)).into_drawing_area();
    page.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&page)
        .margin(16)
        .x_label_area_size(40)
        .y_label_area_size(56)
        .build_cartesian_2d((30.0..8000.0).log_scale(), (0.1..300.0).log_scale())?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .x_desc("nodes")
        .y_desc("seconds to converge")
        .label_style(("sans-serif", 14))
        .draw()?;
    for (index, (label, colour)) in SERIES.into_iter().enumerate() {
        let line = LineSeries::new(
            points.iter().map(|(nodes, seconds)| (*nodes, seconds[index])),
            colour.filled().stroke_width(2),
        );
        chart
            .draw_series(line.point_size(3))?
            .label(label)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], colour.stroke_width(2)));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .label_font(("sans-serif", 14))
        .background_style(WHITE)
        .draw()?;
    Ok(page.present()?)
}
