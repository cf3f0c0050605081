/** Which tasks are to be left whole: by the operator's word, or because the scheduler has not collected their logs. */
import type { Config } from '../model/config.js';
import type { Clock } from '../model/task.js';
import { Controls } from '../state/controls.js';
import { formatTime } from '../text/format.js';
import type { TrackedTask } from './tracked-task.js';

export class Holds {
  readonly controls: Controls;
  /** When the scheduler was last found to hold each parent. */
  private readonly lastHeld = new Map<string, { atMs: number; reason: string }>();

  constructor(
    private readonly config: Config,
    private readonly clock: Clock,
  ) {
    this.controls = new Controls(config.stateDir);
  }

  /** The scheduler is asked only about tasks just measured, and those that it held before. */
  apply(tasks: TrackedTask[], measured: TrackedTask[]): void {
    for (const task of measured) {
      task.held = this.byScheduler(task);
    }
    const names = this.names();
    for (const task of tasks) {
      if (task.held || (names.size > 0 && names.has(task.home.name))) {
        task.held = this.reasonFor(task);
      }
    }
    for (const [parent, { atMs }] of this.lastHeld) {
      if (this.clock.monotonicMs() - atMs >= this.config.timing.finishedAfter) {
        this.lastHeld.delete(parent);
      }
    }
  }

  /** The last part of each path that the operator holds. */
  names(): Set<string> {
    return new Set([...this.controls.current().holds.keys()].map((path) => path.slice(path.lastIndexOf('/') + 1)));
  }

  reasonFor(task: TrackedTask): string | undefined {
    const untilMs = this.controls.current().holds.get(task.path) ?? 0;
    return untilMs > this.clock.wallMs()
      ? `the operator holds it until ${formatTime(untilMs)}`
      : this.byScheduler(task);
  }

  /** YARN starts to upload just as the application leaves, so a hold lasts `finishedAfter` longer. */
  private byScheduler({ home }: TrackedTask): string | undefined {
    if (!home.layout.holds) {
      return undefined;
    }
    const nowMs = this.clock.monotonicMs();
    const reason = home.layout.holds(home.parent);
    if (reason) {
      this.lastHeld.set(home.parent, { atMs: nowMs, reason });
    }
    const last = this.lastHeld.get(home.parent);
    return reason ?? (last && nowMs - last.atMs < this.config.timing.finishedAfter ? last.reason : undefined);
  }
}
