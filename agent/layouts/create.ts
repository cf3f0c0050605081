import type { Root } from '../model/config.js';
import type { Layout } from '../model/layout.js';
import { airflowLayout } from './airflow.js';
import { filesLayout } from './files.js';
import { hadoopLayout } from './hadoop/hadoop.js';
import { yarnLayout } from './hadoop/yarn.js';
import { plainLayout } from './plain.js';
import { slurmLayout } from './slurm/slurm.js';
import { sparkLayout } from './spark.js';

export function createLayouts(roots: readonly Root[]): Layout[] {
  const yarn: Layout[] = [];
  const makers = {
    plain: plainLayout,
    files: filesLayout,
    hadoop: hadoopLayout,
    spark: sparkLayout,
    slurm: slurmLayout,
    airflow: airflowLayout,
    yarn: (root: Root): Layout => yarnLayout(root, yarn),
  };
  const layouts = roots.map((root) => makers[root.layout](root));
  yarn.push(...layouts.filter((layout) => layout.root.layout === 'yarn'));
  return layouts;
}
