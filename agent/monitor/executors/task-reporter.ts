/** Tells the operator and a running task's owner what is news, and keeps on record what has been told. */
import type { Cause, FileAction, Message, Notice, Warn } from '../../model/action.js';
import type { Report } from '../../model/event.js';
import type { TaskRecord, Told } from '../../model/record.js';
import { type GuardState, pathOf, type RunningTask } from '../../model/task.js';
import { type Happening, transition } from '../../policy/guard-state.js';
import { resolveSettings } from '../../policy/settings.js';
import type { Context } from '../../tasks/context.js';
import type { Inspection } from '../../tasks/inspect.js';
import { warningText, whileRunning } from './notices.js';
import { labelOf } from './reports.js';

/** Where all that has to be written goes. */
export interface Outlet {
  tell(message: Message): void;
  act(action: FileAction): void;
  remember(record: TaskRecord): void;
}

export type RunningInspection = Inspection & { readonly task: RunningTask };

/** Each method returns the inspection, with what the task has now been told. */
export class TaskReporter {
  constructor(
    private readonly context: Context,
    private readonly outlet: Outlet,
  ) {}

  /** What a rehearsal only said is still to be done. */
  forgetRehearsal(inspection: RunningInspection): RunningInspection {
    const isOver = inspection.record?.told?.rehearsed === true && !this.context.isRehearsing();
    return isOver ? this.record(inspection, { state: 'watching', refusals: false }) : inspection;
  }

  /** A job that asked for something that it cannot have is told so while it runs. */
  refusals(inspection: RunningInspection): RunningInspection {
    const { task, record } = inspection;
    if (record?.told?.refusals || !(task.who.requests ?? task.who.unreadable)) {
      return inspection;
    }
    const { refusals } = resolveSettings(this.context.config, task.who);
    for (const reason of refusals) {
      const notice = whileRunning(inspection, `note: ${reason}.`, this.context.processes);
      this.tell(inspection, { type: 'task.warned', reason, setting: 'jobCeiling' }, notice);
    }
    return refusals.length > 0 ? this.record(inspection, { refusals: true }) : inspection;
  }

  warning(inspection: RunningInspection, action: Warn): RunningInspection {
    const notice = whileRunning(inspection, warningText(action, this.context.config), this.context.processes);
    const happening = action.isOver ? 'passed its limit' : 'passed warnAt';
    return this.ifNews(inspection, happening, { type: 'task.warned', ...action.cause }, notice);
  }

  rehearsedKill(inspection: RunningInspection, cause: Cause, processes: number): RunningInspection {
    return this.ifNews(inspection, 'was signalled', { type: 'task.killed', ...cause, processes });
  }

  unkillable(inspection: RunningInspection, cause: Cause, why: string): RunningInspection {
    const reason = `${cause.reason}, but ${why}`;
    return this.ifNews(inspection, 'cannot be killed', { type: 'task.unkillable', ...cause, reason });
  }

  private ifNews(
    inspection: RunningInspection,
    happening: Happening,
    report: Report,
    notice?: Notice,
  ): RunningInspection {
    const { state, isNews } = transition(inspection.task.guard, happening);
    if (isNews) {
      this.tell(inspection, report, notice);
    }
    return state === inspection.task.guard ? inspection : this.record(inspection, { state });
  }

  private tell({ task, record }: RunningInspection, report: Report, notice: Notice | undefined): void {
    const labelled = { ...labelOf(task), ...report };
    if (this.context.isRehearsing()) {
      this.outlet.tell({ task, report: { ...labelled, dryRun: true } });
    } else {
      this.outlet.tell({ task, record, report: labelled, notice });
    }
  }

  private record(inspection: RunningInspection, change: { state?: GuardState; refusals?: boolean }): RunningInspection {
    const { task, record } = inspection;
    const told: Told = {
      state: task.guard,
      refusals: record?.told?.refusals,
      ...change,
      newest: record?.run?.newest ?? 0,
      rehearsed: this.context.isRehearsing() || undefined,
    };
    const next = { path: pathOf(task.id), birthMs: task.id.born, ...record, told };
    this.outlet.remember(next);
    return { ...inspection, task: { ...task, guard: told.state }, record: next };
  }
}
