/** Keeps what recurs from being reported each time: a flood's trims, and all that a rehearsal would do in every pass. */
import type { FileAction, Outcome } from '../../model/action.js';
import type { Clock } from '../../model/clock.js';
import type { Report } from '../../model/event.js';
import { hasEnded, pathOf } from '../../model/task.js';

const TRIM_REPORT_EVERY_MS = 60_000;

export class Repeats {
  private readonly trims = new Map<string, { atMs: number; unreported?: Report }>();
  /** The outcomes of rehearsed actions: those of the last pass, and those that this one has met so far. */
  private earlier = new Map<string, Outcome>();
  private current = new Map<string, Outcome>();

  constructor(private readonly clock: Clock) {}

  /** What a pass does not plan again is forgotten. A live pass forgets all, and does it for real. */
  beginPass(isRehearsal: boolean): void {
    this.earlier = isRehearsal ? this.current : new Map<string, Outcome>();
    this.current = new Map();
  }

  /** The sums of the trims that have waited their time, or else of all. */
  takeSums(ofAll = false): Report[] {
    const nowMs = this.clock.monotonicMs();
    const sums: Report[] = [];
    for (const [key, { atMs, unreported }] of this.trims) {
      if (ofAll || nowMs - atMs >= TRIM_REPORT_EVERY_MS) {
        this.trims.delete(key);
        sums.push(...(unreported?.freedBytes ? [unreported] : []));
      }
    }
    return sums;
  }

  /** The outcome of the same action on the same finished task, if a rehearsal has had it before. */
  recall(action: FileAction): Outcome | undefined {
    const outcome = this.earlier.size > 0 && hasEnded(action.task) ? this.earlier.get(keyOf(action)) : undefined;
    if (outcome) {
      this.current.set(keyOf(action), outcome);
    }
    return outcome;
  }

  /** The event for an outcome, unless it has been had. */
  toReport(action: FileAction, { report, rehearsed, task }: Outcome): Report | undefined {
    if (!rehearsed) {
      return report?.type === 'task.trimmed' ? this.summed(report) : report;
    }
    const key = keyOf(action);
    const isKnown = this.current.has(key) || this.earlier.has(key);
    this.current.set(key, { task, rehearsed });
    // The guard rehearses a running task's trims between passes, so those go by the clock.
    const isRecent = report?.type === 'task.trimmed' && !this.summed({ ...report, path: key, freedBytes: 0 });
    return report && !isKnown && !isRecent ? { ...report, dryRun: true } : undefined;
  }

  /** A flood is trimmed many times a second. The first is told at once, and the rest in sums. */
  private summed(report: Report): Report | undefined {
    const key = `${report.setting ?? ''} ${report.born ?? 0} ${report.path ?? ''}`;
    const nowMs = this.clock.monotonicMs();
    const last = this.trims.get(key);
    const sum = { ...report, freedBytes: (last?.unreported?.freedBytes ?? 0) + (report.freedBytes ?? 0) };
    if (last && nowMs - last.atMs < TRIM_REPORT_EVERY_MS) {
      last.unreported = sum;
      return undefined;
    }
    this.trims.set(key, { atMs: nowMs });
    return sum;
  }
}

function keyOf({ kind, task }: FileAction): string {
  return `${kind} ${task.id.born} ${hasEnded(task) ? task.finishedAtMs : ''} ${pathOf(task.id)}`;
}
