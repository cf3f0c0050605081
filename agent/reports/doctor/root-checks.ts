/** The checks that open the roots as the agent does. */
import fs from 'node:fs';
import { createLayouts } from '../../layouts/create.js';
import { closeRoot, openRoot } from '../../layouts/places.js';
import { hasLeasesAndHoles } from '../../linux/disks.js';
import type { Config } from '../../model/config.js';
import type { Layout } from '../../model/layout.js';
import { Roots } from '../../monitor/roots.js';
import { freeSpaceFloor } from '../../policy/space.js';
import { messageOf } from '../../text/errors.js';
import { formatBytes } from '../../text/format.js';
import { mountOf } from '../status.js';
import { error, type Finding, ok, warning } from './finding.js';
import { checkWritable } from './writable.js';

export async function checkRoots(config: Config): Promise<Finding[]> {
  const findings = await Promise.all(createLayouts(config.roots).map(checkRoot));
  return findings.flat();
}

/** The paths of YARN's log disks on which we keep no more than `share` free. */
export function yarnDisksWithFloorUpTo(config: Config, share: number): string[] {
  const roots = new Roots(config.roots, false);
  roots.check();
  const disks = roots
    .disks()
    .filter((disk) => disk.hasYarn && freeSpaceFloor(config.node, disk) <= share * disk.totalBytes + 1);
  roots.close();
  return disks.map((disk) => disk.path);
}

async function checkRoot(layout: Layout): Promise<Finding[]> {
  const { path: root, localDirs } = layout.root;
  if (!fs.existsSync(root)) {
    if (layout.root.layout === 'plain') {
      return [checkWritable(root)];
    }
    return [
      warning('root', `the root ${root} is missing`, 'Correct the path, unless the scheduler has yet to create it.'),
    ];
  }
  try {
    openRoot(layout);
  } catch (failure) {
    return [error('root', messageOf(failure), 'The agent leaves this root alone until that is put right.')];
  } finally {
    closeRoot(layout);
  }
  const writable = checkWritable(root);
  if (writable.level !== 'ok') {
    return [writable];
  }
  const mount = await mountOf(root);
  const disk = mount
    ? ` is on ${mount.diskPath}, with ${formatBytes(mount.free)} of ${formatBytes(mount.size)} free`
    : '';
  return [
    ok('root', `${root} (${layout.root.layout})${disk}`),
    hasLeasesAndHoles(root)
      ? ok('filesystem', `the filesystem of ${root} has leases and holes`)
      : error(
          'filesystem',
          `the filesystem of ${root} lacks leases or holes, so logs cannot be judged or trimmed`,
          'Put the root on ext4, XFS, Btrfs or tmpfs.',
        ),
    ...localDirs
      .filter((dir) => !fs.existsSync(dir))
      .map((dir) =>
        warning(
          'localDirs',
          `${dir} is missing`,
          "Write the scheduler's local directories, unless it has yet to create them.",
        ),
      ),
  ];
}
