/** Several tasks, each under its own limit, can fill a disk between two passes. */
import { diskSpace } from '../linux/disks.js';
import type { Action } from '../model/action.js';
import type { NodeSettings } from '../model/config.js';
import type { Disk, Snapshot, Space } from '../model/snapshot.js';
import type { Task } from '../model/task.js';
import type { Alarm, DiskNews } from '../monitor/guard-link.js';
import { timeToWriteMs } from '../policy/limits.js';
import { floorsOf, freeInodesFloor, freeSpaceFloor, LAST_RESORT_SHARE, usageOn } from '../policy/shortage.js';
import { leadBytes, planSpace } from '../policy/space.js';
import { DiskGauge } from './disk-gauge.js';
import { MOST_WAIT_MS } from './timing.js';

const LEAST_WAIT_MS = 4;
/** A fall of this much that no watched task explains is worth looking for an old task that has come back. */
const SUSPICIOUS = { share: 0.05, bytes: 2 ** 30 };
/** The remedies are planned anew when the free space has moved by this much of the disk, or a while has passed. */
const REPLAN = { share: 0.002, afterMs: 1000 };

export interface Watched {
  /** The running and ending tasks, as last looked at. */
  tasks(): Task[];
  /** Looks at those that are writing to a disk. */
  lookAt(device: number): void;
  isBusy(task: Task): boolean;
  run(action: Action): void;
  askForPass(alarm: Alarm): void;
}

interface Followed {
  news: DiskNews;
  readonly gauge: DiskGauge;
  planned?: { atMs: number; freeBytes: number; freeInodes: number };
  asked?: Space;
}

export class SpaceWatch {
  private disks = new Map<number, Followed>();

  constructor(private readonly watched: Watched) {}

  /** Until a pass has said what else is on a disk, nobody is killed for it. */
  follow(disks: readonly (Disk | DiskNews)[]): void {
    const before = this.disks;
    this.disks = new Map(
      disks.map((disk) => {
        const known = before.get(disk.device);
        const news = { otherLogs: { bytes: 0, inodes: 0 }, canEvict: true, ...known?.news, ...disk };
        return [disk.device, { gauge: new DiskGauge(), ...known, news }];
      }),
    );
  }

  noteChange(before: Task | undefined, after: Task | undefined): void {
    for (const { device } of after?.usage ?? before?.usage ?? []) {
      const bytesOf = (task: Task | undefined): number => (task && usageOn(task, { device })?.bytes) ?? 0;
      this.disks.get(device)?.gauge.noteGrowth(bytesOf(after) - bytesOf(before));
    }
  }

  /** Returns how long it is safe not to look, if tasks are writing. */
  check(node: NodeSettings, nowMs: number, writing: readonly Task[]): number {
    let waitMs = MOST_WAIT_MS;
    for (const followed of this.disks.values()) {
      waitMs = Math.min(waitMs, timeToWriteMs(this.checkOne(followed, node, nowMs, writing)));
    }
    return Math.max(LEAST_WAIT_MS, waitMs);
  }

  /** Returns how many bytes may be written before it must be checked again. */
  private checkOne(followed: Followed, node: NodeSettings, nowMs: number, writing: readonly Task[]): number {
    const { news, gauge } = followed;
    const space = spaceOf(news);
    if (!space) {
      return Infinity;
    }
    const rates = writing.map((task) =>
      task.state === 'running' && usageOn(task, news) ? (task.growth?.bytesPerS ?? 0) : 0,
    );
    gauge.noteSpace(
      space,
      rates.reduce((sum, rate) => sum + rate, 0),
      nowMs,
    );
    const disk = { ...news, ...space, fillBytesPerS: gauge.fillBytesPerS };
    this.askAboutUnexplained(disk, gauge);

    const floorBytes = freeSpaceFloor(node, disk);
    const shortage = {
      setting: 'minFreeSpace',
      disk,
      actual: space.freeBytes,
      limit: floorBytes,
      outOfReach: false,
    } as const;
    const likelyFreeBytes = Math.max(0, space.freeBytes - gauge.unshownBytes);
    const headroom = floorBytes > 0 ? likelyFreeBytes - floorBytes - leadBytes(shortage) : Infinity;
    const lacksInodes = space.freeInodes < freeInodesFloor(node, disk);
    if (headroom >= 0 && !lacksInodes) {
      followed.asked = undefined;
      // The lead is still to be earned by a flood that has only just begun.
      return headroom / 2;
    }
    const safeBytes = Math.min(floorBytes, space.totalBytes * LAST_RESORT_SHARE) + leadBytes(shortage, 'eviction');
    if (lacksInodes || space.freeBytes < Math.max(floorBytes, safeBytes)) {
      this.askForPass(followed, disk);
    }
    if (isWorthPlanning(followed, { ...disk, freeBytes: likelyFreeBytes }, nowMs)) {
      followed.planned = { atMs: nowMs, freeBytes: likelyFreeBytes, freeInodes: space.freeInodes };
      this.relieve(disk, likelyFreeBytes, node);
    }
    return lacksInodes ? 0 : likelyFreeBytes / 8;
  }

  /** The pass evicts, which does less harm than some of this. But it may be too slow, and then the disk is full. */
  private relieve(disk: DiskNews, likelyFreeBytes: number, node: NodeSettings): void {
    const { watched } = this;
    watched.lookAt(disk.device);
    const tasks = watched.tasks();
    const resting = { usageOn: () => disk.otherLogs, tasks: () => [] };
    const snapshotWith = (freeBytes: number): Snapshot => ({
      nowMs: 0,
      tasks,
      resting,
      disks: [{ ...disk, freeBytes }],
    });
    const floors = { ...node, cumulativeLimit: Infinity };
    const snapshot = snapshotWith(likelyFreeBytes);
    const [shortage] = floorsOf(snapshot, node, { ...disk, freeBytes: likelyFreeBytes });
    const isPressing =
      !disk.canEvict || (shortage !== undefined && likelyFreeBytes - leadBytes(shortage) < shortage.limit / 2);
    for (const { stage, action } of planSpace(snapshot, floors)) {
      const isHarmless = stage === 'ended surplus' || stage === 'running excess';
      if (
        action.kind === 'trim' &&
        !watched.isBusy(action.task) &&
        (isHarmless || (stage === 'running surplus' && isPressing))
      ) {
        watched.run(action);
      }
    }
    // Only the disk's own word justifies a kill.
    const last = disk.canEvict ? undefined : planSpace(snapshotWith(disk.freeBytes), floors).at(-1);
    if (last?.stage === 'kill') {
      watched.run(last.action);
    }
  }

  private askAboutUnexplained(disk: Disk, gauge: DiskGauge): void {
    const suspiciousBytes = Math.min(disk.totalBytes * SUSPICIOUS.share, SUSPICIOUS.bytes);
    if (gauge.unexplainedBytes > suspiciousBytes) {
      this.watched.lookAt(disk.device);
    }
    if (gauge.unexplainedBytes > suspiciousBytes) {
      gauge.unexplainedBytes = 0;
      this.watched.askForPass({ device: disk.device, isUnexplained: true });
    }
  }

  /** Once, and again each time that the disk has lost much more. */
  private askForPass(followed: Followed, disk: Disk): void {
    const { asked } = followed;
    const hasLostBytes = asked && asked.freeBytes - disk.freeBytes > disk.totalBytes * LAST_RESORT_SHARE;
    const hasLostInodes = asked && asked.freeInodes - disk.freeInodes > (disk.totalInodes * LAST_RESORT_SHARE) / 4;
    if (!asked || hasLostBytes || hasLostInodes) {
      followed.asked = disk;
      this.watched.askForPass({ device: disk.device, fillBytesPerS: disk.fillBytesPerS });
    } else {
      followed.asked = {
        ...disk,
        freeBytes: Math.max(asked.freeBytes, disk.freeBytes),
        freeInodes: Math.max(asked.freeInodes, disk.freeInodes),
      };
    }
  }
}

function isWorthPlanning({ planned }: Followed, disk: Disk, nowMs: number): boolean {
  if (!planned || nowMs - planned.atMs > REPLAN.afterMs) {
    return true;
  }
  const haveInodesMoved = Math.abs(planned.freeInodes - disk.freeInodes) > disk.totalInodes * REPLAN.share;
  return haveInodesMoved || Math.abs(planned.freeBytes - disk.freeBytes) > disk.totalBytes * REPLAN.share;
}

function spaceOf({ path }: Disk): Space | undefined {
  try {
    return diskSpace(path);
  } catch {
    return undefined;
  }
}
