import type { Root } from '../model/config.js';
import type { Layout } from '../model/layout.js';
import { hadoopLayout } from './hadoop.js';
import { plainLayout } from './plain.js';
import { sparkLayout } from './spark.js';
import { yarnLayout } from './yarn.js';

export function createLayouts(roots: Root[]): Layout[] {
  const yarn: Layout[] = [];
  const makers = {
    plain: plainLayout,
    hadoop: hadoopLayout,
    spark: sparkLayout,
    yarn: (root: Root): Layout => yarnLayout(root, yarn),
  };
  const layouts = roots.map((root) => makers[root.layout](root));
  yarn.push(...layouts.filter((layout) => layout.root.layout === 'yarn'));
  return layouts;
}
