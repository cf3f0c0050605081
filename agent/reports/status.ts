/** Usage against limits: of the node, each disk and each user. */
import checkDiskSpace, { type DiskSpace } from 'check-disk-space';
import { cumulativeLimit, freeInodesFloor, freeSpaceFloor, logBytes, logsOn } from '../policy/shortage.js';
import { bytesOf } from '../policy/sizes.js';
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
  /** Nothing is enforced. */
  rehearsing?: true;
  problems: string[];
  disks: DiskReport[];
  /** The largest first. */
  users: { user: string; usageBytes: number; tasks: number }[];
}

export function reportNode(surveyed: Survey): NodeReport {
  const { config, agent, control, disks, nowMs } = surveyed;
  const users = new Map<string, NodeReport['users'][number]>();
  for (const task of surveyed.all()) {
    const user = users.get(task.who.user) ?? { user: task.who.user, usageBytes: 0, tasks: 0 };
    users.set(user.user, user);
    user.usageBytes += bytesOf(task);
    user.tasks++;
  }
  return {
    usageBytes: logBytes(surveyed),
    limitBytes: cumulativeLimit(config.node, disks),
    tasks: surveyed.taskCount,
    running: surveyed.tasks.filter((task) => task.state === 'running').length,
    pausedUntil: control.pausedUntilMs > nowMs ? new Date(control.pausedUntilMs).toISOString() : undefined,
    rehearsing: config.rehearse || agent.isDryRun || undefined,
    problems: [
      ...agent.roots.problems().map(({ reason }) => reason),
      ...[...agent.inventory.lister.problems].map(([path, problem]) => `${path} cannot be listed: ${problem}`),
    ],
    disks: disks.map((disk) => ({
      path: disk.path,
      usageBytes: logsOn(surveyed, disk).bytes,
      totalBytes: disk.totalBytes,
      freeBytes: disk.freeBytes,
      floorBytes: freeSpaceFloor(config.node, disk),
      freeInodes: disk.freeInodes,
      floorInodes: freeInodesFloor(config.node, disk),
    })),
    users: [...users.values()].sort((a, b) => b.usageBytes - a.usageBytes),
  };
}

/** As `df` has it, for people. It answers for a missing path's parent, so no decision rests on it. */
export async function mountOf(path: string): Promise<DiskSpace | undefined> {
  const check = checkDiskSpace as unknown as (path: string) => Promise<DiskSpace>;
  return check(path).catch(() => undefined);
}
