/** Says what the guard did: to the operator as an event, and to the task's owner in a notice. */
import { appendToStderr, leaveNotice, noticeLine, noticesSinceKill } from '../../actions/notice.js';
import type { Report } from '../../model/event.js';
import type { Measurement } from '../../model/task.js';
import type { Standing } from '../../policy/limits.js';
import { printable } from '../../text/printable.js';
import type { GuardHost } from './orders.js';
import type { Watch } from './watch.js';

export class Teller {
  constructor(
    private readonly host: GuardHost,
    readonly isDry: () => boolean,
  ) {}

  report(watch: Watch, report: Report, standing?: Standing): void {
    const { id = watch.home.name, job, user } = watch.who ?? {};
    const { setting, file, sizeBytes, limitBytes } = standing ?? {};
    // A kill that began before a pause is real.
    const dryRun = !watch.kill && this.isDry() ? true : undefined;
    const label = { task: id, job, user, path: watch.path };
    this.host.report({ ...label, setting, file, sizeBytes, limitBytes, ...report, dryRun });
  }

  /** A full or read-only disk must not stop the guard, and the event says the same. */
  notify(measured: Measurement, text: string, where: 'notice' | 'stderr' = 'notice'): void {
    try {
      (where === 'notice' ? leaveNotice : appendToStderr)(measured, noticeLine(this.host.clock.wallMs(), text));
    } catch {
      return;
    }
  }

  /** Both, unless an earlier run of the agent left a notice with `sign` in it. */
  once(watch: Watch, measured: Measurement, sign: string, text: string, report: Report, standing?: Standing): void {
    if (noticesSinceKill(measured).includes(printable(sign))) {
      return;
    }
    if (!this.isDry()) {
      this.notify(measured, text);
    }
    this.report(watch, report, standing);
  }
}

/** Where the limit comes from, and so what to change. */
export function advice(watch: Watch, { setting }: Standing): string {
  const source = watch.resolved?.sources[setting] ?? 'default';
  const times = watch.attempts > 1 ? `, times ${watch.attempts} attempts` : '';
  if (source.startsWith('the job')) {
    return `The limit is ${source}${times}: log less, or raise it.`;
  }
  return `Log less, or ask the node's operator to raise ${source === 'default' ? `task.${setting}` : source}${times}.`;
}
