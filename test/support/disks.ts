/** Small real filesystems, mounted inside a sandbox. */
import { execFileSync, spawnSync } from 'node:child_process';
import fs from 'node:fs';
import type { TestContext } from 'vitest';
import { IS_ROOT, MiB, NEEDS_ROOT, type Sandbox } from './sandbox.js';

export type Kind = 'ext4' | 'xfs' | 'btrfs' | 'tmpfs';

export function mount(box: Sandbox, context: TestContext, args: string[], target: string): void {
  context.skip(!IS_ROOT, NEEDS_ROOT);
  fs.mkdirSync(target, { recursive: true });
  const { status, stderr } = spawnSync('mount', [...args, target], { encoding: 'utf8' });
  context.skip(status !== 0, `this machine does not allow the mount: ${stderr}`);
  box.cleanups.push(() => execFileSync('umount', ['--lazy', target]));
}

/** Returns a directory on the new disk. XFS cannot be smaller than 300 MiB. */
export function disk(
  box: Sandbox,
  context: TestContext,
  kind: Kind,
  { mib = 64, inodes = 2048, name = 'disk' } = {},
): string {
  context.skip(!IS_ROOT, NEEDS_ROOT);
  const target = `${box.dir}/${name}`;
  if (kind === 'tmpfs') {
    mount(box, context, ['-t', 'tmpfs', '-o', `size=${mib}m,nr_inodes=${inodes},mode=755`, 'tmpfs'], target);
  } else {
    fs.writeFileSync(`${target}.img`, '');
    fs.truncateSync(`${target}.img`, (kind === 'xfs' ? 300 : mib) * MiB);
    const options = kind === 'ext4' ? ['-m', '0', '-b', '4096', '-I', '256', '-N', String(inodes)] : [];
    context.skip(spawnSync(`mkfs.${kind}`, ['-q', ...options, `${target}.img`]).status !== 0, `it needs mkfs.${kind}`);
    mount(box, context, ['-o', 'loop', `${target}.img`], target);
  }
  return target;
}

/** Moves the sandbox's root to a new disk. Call `configure` afterwards. */
export function rootOnDisk(box: Sandbox, context: TestContext, kind: Kind, options = {}): string {
  const target = disk(box, context, kind, options);
  box.root = `${target}/logs`;
  fs.mkdirSync(box.root);
  return target;
}

export function freeBytes(directory: string): number {
  const { bavail, bsize } = fs.statfsSync(directory);
  return bavail * bsize;
}

/** Takes all but `leaveBytes` with a file that is no log; with 0, to the last block. */
export function fill(directory: string, leaveBytes = 0): void {
  execFileSync('sync', ['-f', directory]);
  const fd = fs.openSync(`${directory}/other-data`, 'a');
  for (const size of [MiB, 4096]) {
    try {
      while (leaveBytes === 0 || freeBytes(directory) - size >= leaveBytes) {
        fs.writeSync(fd, Buffer.alloc(size, 1));
      }
    } catch (error) {
      if (error.code !== 'ENOSPC') {
        throw error;
      }
    }
    fs.fsyncSync(fd);
  }
  fs.closeSync(fd);
}
