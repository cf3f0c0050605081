/** Whether the kernel, the disks and our own privileges allow what the configuration asks. Nothing is left on disk. */
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { variablesOf } from '../../events/hooks/deliver.js';
import { createLayouts } from '../../layouts/create.js';
import { closeRoot, openRoot } from '../../layouts/places.js';
import { hasLeasesAndHoles } from '../../linux/disks.js';
import { findProgram } from '../../linux/own-tree.js';
import { findAccount } from '../../linux/users.js';
import type { Config, Hook } from '../../model/config.js';
import type { Layout } from '../../model/layout.js';
import { messageOf } from '../../text/errors.js';
import { count, formatBytes } from '../../text/format.js';
import { mountOf } from '../status.js';
import { error, type Finding, ok, warning } from './finding.js';

const LEAST_WATCHES = 16_384;

export async function checkNode(config: Config): Promise<Finding[]> {
  const roots = await Promise.all(createLayouts(config.roots).map(checkRoot));
  const { stateDir, history } = config;
  const own = [
    stateDir,
    ...(history ? [history.done, history.incoming].filter((dir) => dir === history.done || fs.existsSync(dir)) : []),
  ].map(checkWritable);
  if (history && !fs.existsSync(history.incoming)) {
    own.push(warning('history', `${history.incoming} is missing`, 'Correct history.incoming, or create it.'));
  }
  return [...checkSystem(), ...roots.flat(), ...own, ...config.hooks.flatMap(checkHook)];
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

function checkWritable(directory: string): Finding {
  let existing = directory;
  while (!fs.existsSync(existing)) {
    existing = path.dirname(existing);
  }
  try {
    fs.accessSync(existing, fs.constants.W_OK | fs.constants.X_OK);
    if (!fs.statSync(existing).isDirectory()) {
      throw new Error(`${existing} is not a directory`);
    }
    return ok('permissions', `${directory} ${existing === directory ? 'is writable' : 'can be created'}`);
  } catch (failure) {
    return error(
      'permissions',
      `${directory} cannot be written: ${messageOf(failure)}`,
      'Run as root, or choose another directory.',
    );
  }
}

function checkHook(hook: Hook, position: number): Finding[] {
  const check = `hooks[${position}]`;
  const findings = variablesOf(hook)
    .filter((name) => !process.env[name])
    .map((name) =>
      warning(
        check,
        `the environment variable ${name} is not set here`,
        'Set it for the agent; the service reads /etc/tasklogs/environment.',
      ),
    );
  const [name] = hook.exec ?? [];
  const program = name === undefined ? undefined : findProgram(name);
  if (name !== undefined && !program) {
    findings.push(error(check, `${name} is missing or not executable`, 'Correct the path, or run chmod +x on it.'));
  }
  const stat = program === undefined ? undefined : fs.statSync(program);
  if (stat && hook.user === undefined && (stat.mode & 0o002 || (stat.uid !== 0 && stat.uid !== process.geteuid?.()))) {
    findings.push(
      warning(
        check,
        `another user can change ${program ?? ''}, which runs as the agent's`,
        'Make it root\'s alone, or give the hook a "user".',
      ),
    );
  }
  if (hook.user !== undefined && !findAccount(hook.user)) {
    findings.push(error(check, `there is no user ${hook.user}`, 'Create the user, or correct the name.'));
  }
  return findings.length > 0 ? findings : [ok(check, `for ${hook.on.join(', ')}`)];
}
