/** Who a task is, and whether it is to be left whole. */
import { userName } from '../linux/users.js';
import type { Layout } from '../model/layout.js';
import { type Address, type Identity, type JobFacts, pathOf } from '../model/task.js';
import { formatTime } from '../text/format.js';
import type { Context } from './context.js';

/** What the path says beats what the job says of itself. The user is the one the scheduler names, else the owner. */
export function identityOf(
  layout: Layout,
  address: Address,
  facts: JobFacts | undefined,
  owner: number | undefined,
): Identity {
  const byPath = layout.identify(address);
  return {
    id: facts?.task ?? byPath.id,
    user: byPath.user ?? facts?.user ?? (owner === undefined ? '' : userName(owner)),
    job: byPath.job ?? facts?.job,
    kind: byPath.kind ?? facts?.kind,
    jobName: facts?.jobName,
    runsOnce: facts?.runsOnce,
    requests: facts?.requests,
    unreadable: facts?.unreadable,
  };
}

/** Why a task is to be left whole: by the operator's word, or because the scheduler has not collected its logs. */
export function holdOn(context: Context, layout: Layout, address: Address): string | undefined {
  const { holds, problem } = context.controls.known();
  const holdAllBecause = problem ?? context.setup.holdAllBecause;
  if (holdAllBecause !== undefined) {
    return holdAllBecause;
  }
  const untilMs = holds.size > 0 ? (holds.get(pathOf(address)) ?? 0) : 0;
  if (untilMs > context.clock.wallMs()) {
    return `the operator holds it until ${formatTime(untilMs)}`;
  }
  return layout.holds?.(address.parent);
}
