/** Ends process trees that this process started itself, each in a session of its own. Never a task that it only found. */
import type { ChildProcess } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import treeKill from 'tree-kill';

export async function endOwnTree(child: ChildProcess, signal: NodeJS.Signals): Promise<void> {
  const { pid } = child;
  // To kill(2), 0 and -1 mean our own group and everyone.
  if (pid === undefined || pid <= 1) {
    return;
  }
  const isRunning = child.exitCode === null && child.signalCode === null;
  // tree-kill follows children into other sessions, but throws where there is no `ps`.
  if (isRunning && findProgram('ps')) {
    await new Promise((resolve) => treeKill(pid, signal, resolve));
  }
  try {
    // It misses orphans, which are still in the group.
    process.kill(-pid, signal);
  } catch {
    // None is left.
  }
}

export function findProgram(name: string): string | undefined {
  const candidates = name.includes('/')
    ? [name]
    : (process.env.PATH ?? '').split(':').map((dir) => path.join(dir, name));
  return candidates.find((file) => {
    try {
      fs.accessSync(file, fs.constants.X_OK);
      return fs.statSync(file).isFile();
    } catch {
      return false;
    }
  });
}
