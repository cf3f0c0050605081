/** Usage against limits: of the node, each disk and each user. */
import checkDiskSpace, { type DiskSpace } from 'check-disk-space';
import { cumulativeLimit, freeInodesFloor, freeSpaceFloor, totalWeight, weightOf } from '../policy/space.js';
import type { Survey } from './survey.js';

export interface DiskReport {
  path: string;
  usageBytes: number;
  totalBytes: number;
  freeBytes: number;
  floorBytes: number;
  freeInodes: number;
  floorInodes: number;
}

export interface NodeReport {
  usageBytes: number;
  limitBytes: number;
  tasks: number;
  running: number;
  pausedUntil?: string;
  problems: string[];
  disks: DiskReport[];
  /** The largest first. */
  users: { user: string; usageBytes: number; tasks: number }[];
}

export function reportNode({ config: { node }, tasks, disks, roots, inventory, nowMs }: Survey): NodeReport {
  const users = new Map<string, NodeReport['users'][number]>();
  for (const task of tasks) {
    const user = users.get(task.who.user) ?? { user: task.who.user, usageBytes: 0, tasks: 0 };
    users.set(user.user, user);
    user.usageBytes += weightOf(task);
    user.tasks++;
  }
  const { pausedUntilMs } = inventory.holds.controls.current();
  return {
    usageBytes: totalWeight(tasks),
    limitBytes: cumulativeLimit(node, disks),
    tasks: tasks.length,
    running: tasks.filter((task) => task.state === 'running').length,
    pausedUntil: pausedUntilMs > nowMs ? new Date(pausedUntilMs).toISOString() : undefined,
    problems: [
      ...[...roots.problems.values()].map(({ message }) => message),
      ...[...inventory.problems].map(([path, problem]) => `${path} cannot be listed: ${problem}`),
    ],
    disks: disks.map((disk) => ({
      path: disk.path,
      usageBytes: totalWeight(tasks, { disk }),
      totalBytes: disk.totalBytes,
      freeBytes: disk.freeBytes,
      floorBytes: freeSpaceFloor(node, disk),
      freeInodes: disk.freeInodes,
      floorInodes: freeInodesFloor(node, disk),
    })),
    users: [...users.values()].sort((a, b) => b.usageBytes - a.usageBytes),
  };
}

/** As `df` has it, for people. It answers for a missing path's parent, so no decision rests on it. */
export async function mountOf(path: string): Promise<DiskSpace | undefined> {
  const check = checkDiskSpace as unknown as (path: string) => Promise<DiskSpace>;
  return check(path).catch(() => undefined);
}
