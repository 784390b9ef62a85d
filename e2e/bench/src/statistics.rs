//! Summaries of samples.

/// By nearest rank.
pub fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100).max(1) - 1]
}

pub fn median(samples: &[f64]) -> f64 {
    percentile(samples, 50)
}

/// The geometric mean of some dozens of ratios, and the ends of its 95% confidence interval.
pub fn mean_ratio(ratios: &[f64]) -> [f64; 3] {
    let count = ratios.len() as f64;
    let mean = ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / count;
    let variance = ratios.iter().map(|ratio| (ratio.ln() - mean).powi(2)).sum::<f64>() / (count - 1.0);
    let margin = 2.0 * (variance / count).sqrt();
    [mean, mean - margin, mean + margin].map(f64::exp)
}
