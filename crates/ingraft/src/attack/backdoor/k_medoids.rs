//! k-medoids by alternation, from the most central points (Park and Jun 2009).

use ingraft_tensor::Matrix;

const MAX_ROUNDS: usize = 100;

fn find_argmin(items: impl Iterator<Item = usize>, cost: impl Fn(usize) -> f32) -> Option<usize> {
    items.map(|item| (cost(item), item)).min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, item)| item)
}

/// The cluster of each row, by Euclidean distance. Ties go to the lower index.
pub(crate) fn cluster_by_k_medoids(points: &Matrix, cluster_count: usize) -> Vec<usize> {
    let point_count = points.rows();
    let compute_distance = |i, j| {
        points.row(i).iter().zip(points.row(j)).map(|(a, b)| (a - b) * (a - b)).sum::<f32>().sqrt()
    };
    let distances = Matrix::from_fn(point_count, point_count, compute_distance);
    let normalized_distance_sums =
        distances.clone().zip(&distances.row_sums(), |d, total| d / total.max(1e-12)).column_sums();

    let mut medoids: Vec<usize> = Vec::new();
    while medoids.len() < cluster_count {
        let distinct_points = (0..point_count)
            .filter(|&point| medoids.iter().all(|&medoid| distances[(point, medoid)] > 0.0));
        let Some(point) =
            find_argmin(distinct_points, |point| normalized_distance_sums[(0, point)])
        else {
            break;
        };
        medoids.push(point);
    }
    let assign_clusters = |medoids: &[usize]| -> Vec<usize> {
        (0..point_count)
            .map(|point| {
                find_argmin(0..medoids.len(), |index| distances[(point, medoids[index])])
                    .unwrap_or(0)
            })
            .collect()
    };
    for _ in 0..MAX_ROUNDS {
        let assignments = assign_clusters(&medoids);
        let select_medoid = |(cluster, &medoid): (usize, &usize)| {
            let members = (0..point_count).filter(|&point| assignments[point] == cluster);
            find_argmin(members.clone(), |point| {
                members.clone().map(|other| distances[(point, other)]).sum()
            })
            .unwrap_or(medoid)
        };
        let updated: Vec<usize> = medoids.iter().enumerate().map(select_medoid).collect();
        if std::mem::replace(&mut medoids, updated) == medoids {
            break;
        }
    }
    assign_clusters(&medoids)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn separated_intervals_form_two_clusters() {
        let clusters =
            cluster_by_k_medoids(&Matrix::from_column(&[0.0, 1.0, 2.0, 10.0, 11.0, 12.0, 13.0]), 2);
        assert!(clusters == [0, 0, 0, 1, 1, 1, 1] || clusters == [1, 1, 1, 0, 0, 0, 0]);
    }

    #[test]
    fn equal_points_make_one_cluster() {
        assert_eq!(cluster_by_k_medoids(&Matrix::zeros(3, 2), 2), [0; 3]);
    }
}
