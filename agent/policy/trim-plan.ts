/** Which logs a trim takes how much of. What it does to a file is the `Trimmer`'s, which may only pretend. */
import type { DiskGoal, Trim } from '../model/action.js';
import { isLog, type Measurement, nameOf, type TaskFile } from '../model/measurement.js';
import type { Task } from '../model/task.js';
import type { Retain } from './kept-ranges.js';
import { chargeFor, isChangeable, isRotation, sizeOf } from './sizes.js';

export interface Trimmer {
  /** Frees what is not to be kept of a log, and returns how many bytes that was. */
  punch(log: TaskFile, retain: Retain): number;
  /** False if the rotation is still being written. */
  remove(rotation: TaskFile): boolean;
}

/** The bytes freed of each file. */
export type Freed = Map<TaskFile, number>;

const WHOLE: Retain = { retainHead: 0, retainSize: Infinity };

export function trim(measured: Measurement, task: Task, { goal, only }: Trim, trimmer: Trimmer): Freed {
  const names = only && new Set(only);
  const isMeant = (file: TaskFile): boolean => !names || names.has(nameOf(file));
  const work = new TrimWork(measured.files.filter(isChangeable).filter(isMeant), trimmer);
  if (goal === 'limits') {
    toLimits(work, measured, task);
  } else if (goal === 'surplus') {
    work.punchEach(() => task.settings);
  } else {
    forDisk(work, task, goal);
  }
  return work.freed;
}

/** Each log keeps at most half of the limit, so that the next trim is some way off. */
function toLimits(work: TrimWork, { sizeBytes, files }: Measurement, { settings, attempts }: Task): void {
  const limitBytes = settings.allFilesLimit * attempts;
  const otherBytes = files.filter((file) => !isLog(file)).reduce((sum, { stat }) => sum + chargeFor(stat), 0);
  // If other files pass the limit by themselves, no trim could meet it, and the logs are only held to it on their own.
  const countedBytes = otherBytes > limitBytes ? sizeBytes - otherBytes : sizeBytes;
  const isOver = (): boolean => countedBytes - work.total() > limitBytes;
  const half = keeping(settings, Math.min(settings.fileLimit, settings.allFilesLimit) / 2);
  work.punchEach((log) => (sizeOf(log.stat) > settings.fileLimit * attempts ? half : WHOLE));
  work.punchEach(() => (isOver() ? half : WHOLE));
  work.removeRotations(isOver);
  if (isOver()) {
    const logs = work.files.filter(({ role }) => role === 'log').length;
    work.punchEach(() => keeping(settings, settings.allFilesLimit / 2 / logs));
  }
}

function forDisk(work: TrimWork, { settings }: Task, { device, rotationBytes, halves }: DiskGoal): void {
  work.files = work.files.filter(({ place }) => place.device === device);
  const keepsAll = settings.retainSize === Infinity;
  work.punchEach((log) => (halves && keepsAll ? keeping(settings, sizeOf(log.stat) / 2) : settings));
  const punched = work.total();
  work.removeRotations(() => work.total() - punched < rotationBytes);
}

function keeping({ retainHead, retainSize }: Retain, mostBytes: number): Retain {
  const head = retainHead + retainSize <= mostBytes ? retainHead : Math.min(retainHead, Math.floor(mostBytes / 2));
  return { retainHead: head, retainSize: Math.max(1, Math.min(retainSize, Math.floor(mostBytes) - head)) };
}

class TrimWork {
  readonly freed: Freed = new Map();
  private sum = 0;

  constructor(
    public files: TaskFile[],
    private readonly trimmer: Trimmer,
  ) {}

  total(): number {
    return this.sum;
  }

  punchEach(retainFor: (log: TaskFile) => Retain): void {
    for (const log of this.files.filter(({ role }) => role === 'log')) {
      const retain = retainFor(log);
      const before = this.freed.get(log) ?? 0;
      if (sizeOf(log.stat) - before > retain.retainHead + retain.retainSize) {
        this.note(log, before + this.trimmer.punch(log, retain));
      }
    }
  }

  /** The oldest first. */
  removeRotations(isWanted: () => boolean): void {
    const rotations = this.files.filter((file) => isRotation(file) && !file.descriptor);
    const removed = new Set<TaskFile>();
    for (const rotation of rotations.sort((a, b) => a.stat.mtimeMs - b.stat.mtimeMs)) {
      if (isWanted() && this.trimmer.remove(rotation)) {
        this.note(rotation, chargeFor(rotation.stat));
        removed.add(rotation);
      }
    }
    this.files = this.files.filter((file) => !removed.has(file));
  }

  private note(file: TaskFile, freedBytes: number): void {
    this.sum += freedBytes - (this.freed.get(file) ?? 0);
    this.freed.set(file, freedBytes);
  }
}
