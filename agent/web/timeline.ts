/** The last hours of each disk, for the chart. It is in memory only, and starts anew with the daemon. */
import type { AgentEvent } from '../model/event.js';
import type { Snapshot } from '../model/snapshot.js';
import { logsOn } from '../policy/shortage.js';

const SPAN_MS = 6 * 3_600_000;
const MAX_SAMPLES = 720;
const MAX_MARKS = 400;
/** Events closer together than this are one mark. */
const MARK_GAP_MS = 5000;

export interface Sample {
  atMs: number;
  usageBytes: number;
}

export interface Mark {
  atMs: number;
  type: 'task.killed' | 'logs.evicted';
  count: number;
  task: string | undefined;
}

export class Timeline {
  /** By the path that stands for a disk. */
  readonly samples = new Map<string, Sample[]>();
  marks: Mark[] = [];

  sample(snapshot: Snapshot): void {
    const { nowMs, disks } = snapshot;
    for (const disk of disks) {
      const kept = (this.samples.get(disk.path) ?? []).filter(({ atMs }) => atMs > nowMs - SPAN_MS && atMs <= nowMs);
      kept.push({ atMs: nowMs, usageBytes: logsOn(snapshot, disk).bytes });
      this.samples.set(disk.path, kept.length > MAX_SAMPLES ? thinned(kept) : kept);
    }
  }

  mark({ type, time, task, dryRun }: AgentEvent): void {
    if (dryRun || (type !== 'task.killed' && type !== 'logs.evicted')) {
      return;
    }
    const atMs = Date.parse(time);
    const last = this.marks.findLast((mark) => mark.type === type);
    if (last && atMs - last.atMs < MARK_GAP_MS) {
      last.count++;
    } else {
      this.marks = [...this.marks.slice(-MAX_MARKS), { atMs, type, count: 1, task }];
    }
  }
}

/** Keeps the highest sample of each stretch, so that a flood's peak stays on the chart. */
function thinned(samples: Sample[]): Sample[] {
  const peaks = new Map<number, Sample>();
  const stretchMs = ((samples.at(-1)?.atMs ?? 0) - (samples[0]?.atMs ?? 0)) / (MAX_SAMPLES / 2) + 1;
  for (const sample of samples) {
    const stretch = Math.floor(sample.atMs / stretchMs);
    if (sample.usageBytes >= (peaks.get(stretch)?.usageBytes ?? 0)) {
      peaks.set(stretch, sample);
    }
  }
  return [...peaks.values()];
}
