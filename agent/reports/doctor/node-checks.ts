/** Whether the kernel, the disks and our own privileges allow what the configuration asks. Nothing is left on disk. */
import fs from 'node:fs';
import os from 'node:os';
import { findProgram } from '../../linux/own-tree.js';
import type { Config } from '../../model/config.js';
import { count } from '../../text/format.js';
import { error, type Finding, ok, warning } from './finding.js';
import { checkHooks } from './hook-checks.js';
import { checkPatterns } from './pattern-checks.js';
import { checkRoots } from './root-checks.js';
import { checkWritable } from './writable.js';
import { checkYarnHolds } from './yarn-holds.js';

const LEAST_WATCHES = 16_384;

export async function checkNode(config: Config): Promise<Finding[]> {
  const roots = await checkRoots(config);
  const { stateDir, history } = config;
  const own = [
    stateDir,
    ...(history ? [history.done, history.incoming].filter((dir) => dir === history.done || fs.existsSync(dir)) : []),
  ].map(checkWritable);
  if (history && !fs.existsSync(history.incoming)) {
    own.push(warning('history', `${history.incoming} is missing`, 'Correct history.incoming, or create it.'));
  }
  return [
    ...checkSystem(),
    ...checkAnyRootExists(config),
    ...roots,
    ...checkPatterns(config),
    ...checkYarnHolds(config),
    ...own,
    ...checkHooks(config),
  ];
}

function checkAnyRootExists({ roots }: Config): Finding[] {
  if (roots.length === 0 || roots.some((root) => fs.existsSync(root.path))) {
    return [];
  }
  const advice = 'Correct the paths, start the scheduler, or create a root with "tasklogs init DIR".';
  return [error('roots', 'none of the roots exists, so nothing is protected', advice)];
}

function checkSystem(): Finding[] {
  const [major = 0, minor = 0] = os.release().split('.').map(Number);
  const setting = (name: string): number =>
    fs.existsSync(`/proc/sys/fs/${name}`) ? Number(fs.readFileSync(`/proc/sys/fs/${name}`, 'latin1')) : 0;
  const watches = setting('inotify/max_user_watches');
  return [
    major * 100 + minor >= 508
      ? ok('kernel', `Linux ${os.release()}`)
      : error('kernel', `Linux ${os.release()} lacks openat2 or mount points in statx`, 'Use Linux 5.8 or later.'),
    setting('leases-enable')
      ? ok('leases', 'leases are on')
      : error('leases', 'leases are off, so no task can be found finished', 'Run: sysctl fs.leases-enable=1'),
    watches >= LEAST_WATCHES
      ? ok('inotify', `${count(watches, 'watch', 'watches')} allowed`)
      : warning(
          'inotify',
          `only ${count(watches, 'watch', 'watches')} allowed, and without one the guard is slower`,
          'Run: sysctl fs.inotify.max_user_watches=65536',
        ),
    process.geteuid?.() === 0
      ? ok('user', 'running as root')
      : warning(
          'user',
          "not root, so only this user's own tasks can be judged",
          'Run the agent as root if tasks have other users.',
        ),
    findProgram('ps')
      ? ok('ps', 'ps is installed')
      : warning('ps', 'there is no ps, so the children of a hook or a cancelled run may outlive it', 'Install procps.'),
  ];
}
