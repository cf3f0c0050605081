import type { Process, Processes } from '../model/process.js';

/**
 * Those of `seeds` that are alive, their descendants, and the members of the sessions and groups that any of them leads.
 * A seed that has ended still leads its orphans. Each process is read again, and must still be tied to the one before it.
 */
export function reach(
  seeds: readonly Process[],
  processes: Processes,
  admits: (process: Process, leader?: number) => boolean = () => true,
): Process[] {
  const members = new Map<number, Process>();
  const leaders = new Set<number>();
  for (const seed of seeds) {
    if (leaders.has(seed.pid)) {
      continue;
    }
    const now = processes.reread(seed.pid);
    const isAnother = now !== undefined && now.startTicks !== seed.startTicks;
    if (!isAnother && admits(now ?? seed)) {
      leaders.add(seed.pid);
      if (now) {
        members.set(seed.pid, now);
      }
    }
  }
  for (const leader of leaders) {
    for (const pid of processes.followersOf(leader)) {
      const now = leaders.has(pid) ? undefined : processes.reread(pid);
      if (now && [now.parent, now.group, now.session].includes(leader) && admits(now, leader)) {
        members.set(pid, now);
        leaders.add(pid);
      }
    }
  }
  return [...members.values()];
}

/** The pids of a process and of its ancestors. */
export function ancestry(pid: number, processes: Processes): number[] {
  const pids = new Set([pid]);
  for (const one of pids) {
    const parent = processes.reread(one)?.parent ?? 0;
    if (parent > 1) {
      pids.add(parent);
    }
  }
  return [...pids];
}
