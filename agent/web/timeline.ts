/** The last hours of each disk, for the chart. It is in memory only, and starts anew with the daemon. */
import type { AgentEvent } from '../model/event.js';
import type { Disk, Snapshot } from '../model/snapshot.js';
import type { Task } from '../model/task.js';
import type { Agent } from '../monitor/agent.js';
import { logsOn } from '../policy/shortage.js';
import { bytesOf } from '../policy/sizes.js';
import { surveyOf } from '../reports/survey.js';
import { taskAt } from './requested-task.js';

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
  /** Both by the path that stands for a disk. */
  readonly samples = new Map<string, Sample[]>();
  readonly marks = new Map<string, Mark[]>();
  /** The disks whose usage before a removal has been noted since the last pass. */
  private readonly notedRemovals = new Set<string>();

  sample(snapshot: Snapshot): void {
    this.notedRemovals.clear();
    for (const disk of snapshot.disks) {
      this.add(disk, { atMs: Date.now(), usageBytes: logsOn(snapshot, disk).bytes });
    }
  }

  /** A flood comes and goes between two passes, and a pass measures after it has removed. Events tell what was there. */
  note(event: AgentEvent, agent: Agent): void {
    const hadBytes = event.dryRun ? 0 : leastBytesBefore(event);
    if (hadBytes === 0 && (event.dryRun || !isMarked(event.type))) {
      return;
    }
    const task = taskAt(agent, event.path ?? '');
    const disk = diskOf(event, task, agent);
    if (!disk) {
      return;
    }
    this.mark(disk, event);
    const unseenBytes = hadBytes - (task ? bytesOf(task) : 0);
    const isRemoval = event.type === 'logs.evicted' || event.type === 'logs.retired';
    if (isRemoval ? !this.notedRemovals.has(disk.path) : unseenBytes > 0) {
      const usageBytes = logsOn(surveyOf(agent), disk).bytes + Math.max(0, unseenBytes);
      this.add(disk, { atMs: Date.now(), usageBytes });
    }
    if (isRemoval) {
      this.notedRemovals.add(disk.path);
    }
  }

  private add({ path }: Disk, sample: Sample): void {
    const kept = (this.samples.get(path) ?? []).filter(({ atMs }) => atMs > sample.atMs - SPAN_MS && atMs <= sample.atMs);
    kept.push(sample);
    this.samples.set(path, kept.length > MAX_SAMPLES ? thinned(kept) : kept);
  }

  private mark({ path }: Disk, { type, time, task }: AgentEvent): void {
    if (!isMarked(type)) {
      return;
    }
    const atMs = Date.parse(time);
    const marks = this.marks.get(path) ?? [];
    const last = marks.findLast((mark) => mark.type === type);
    if (last && atMs - last.atMs < MARK_GAP_MS) {
      last.count++;
    } else {
      this.marks.set(path, [...marks.slice(-MAX_MARKS), { atMs, type, count: 1, task }]);
    }
  }
}

function isMarked(type: AgentEvent['type']): type is Mark['type'] {
  return type === 'task.killed' || type === 'logs.evicted';
}

/** What an event proves that its task took just before it. */
function leastBytesBefore({ type, task, setting, sizeBytes = 0, limitBytes = 0, freedBytes = 0 }: AgentEvent): number {
  if (task === undefined) {
    return 0;
  }
  if (type === 'logs.truncated') {
    return freedBytes + Math.min(limitBytes, sizeBytes - freedBytes);
  }
  const isAboutItsSize = setting === 'fileLimit' || setting === 'allFilesLimit';
  return Math.max(freedBytes, isAboutItsSize ? sizeBytes : 0);
}

function diskOf({ path = '' }: AgentEvent, task: Task | undefined, { config, roots }: Agent): Disk | undefined {
  const largest = task?.usage.toSorted((a, b) => b.bytes - a.bytes)[0];
  const root = config.roots.find((one) => path.startsWith(`${one.path}/`));
  const device = largest?.device ?? (root && roots.devicesOf(root.path)[0]);
  return roots.disks().find((disk) => disk.device === device);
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
