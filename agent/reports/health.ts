/** Can this node take another task? It looks at the disks and the last pass's word, never at the tasks. */

import { isReadOnly } from '../linux/disks.js';
import type { Config } from '../model/config.js';
import { Roots } from '../monitor/roots.js';
import { describeShortfall, shortfalls } from '../policy/space.js';
import { Controls } from '../state/controls.js';
import { readLastPass } from '../state/last-pass.js';
import { formatDuration, formatTime } from '../text/format.js';

export interface Health {
  status: 'ok' | 'warning' | 'critical';
  reasons: string[];
}

const LEAST_SILENCE_MS = 60_000;

/** `passedAtMs` is for a daemon that knows better than its state files: a rehearsal writes none. */
export function health(config: Config, passedAtMs?: number): Health {
  const nowMs = Date.now();
  const roots = new Roots(config.roots, false);
  roots.check();
  const disks = roots.disks();
  roots.close();
  const last = readLastPass(config.stateDir);
  const silenceMs = nowMs - (passedAtMs ?? last?.timeMs ?? -Infinity);
  const isActive = silenceMs <= Math.max(LEAST_SILENCE_MS, 6 * config.timing.interval);

  const short = shortfalls({ nowMs, tasks: [], disks }, config.node);
  // A disk that has only just gone under its floor is the next pass's to put right: one noisy job is no outage.
  const lasting = short.filter(
    ({ disk }) => !isActive || !last || last.pressure.some(({ path }) => path === disk?.path),
  );
  const bad = disks.filter((disk) => isReadOnly(disk.path) || lasting.some((shortfall) => shortfall.disk === disk));

  const reasons = [...short.map(describeShortfall), ...[...roots.problems.values()].map(({ message }) => message)];
  if (isActive) {
    reasons.push(...(last?.pressure ?? []).filter(({ path }) => path === undefined).map(({ reason }) => reason));
  } else {
    reasons.push(
      silenceMs === Infinity ? 'no agent has made a pass' : `no agent has made a pass for ${formatDuration(silenceMs)}`,
    );
  }
  if (isActive && last?.failures) {
    reasons.push('some actions failed in the last pass; see "tasklogs events --type agent.error"');
  }
  const { pausedUntilMs } = new Controls(config.stateDir).current();
  if (pausedUntilMs > nowMs) {
    reasons.push(`the agent is paused until ${formatTime(pausedUntilMs)}`);
  }
  return { status: bad.length > disks.length / 2 ? 'critical' : reasons.length > 0 ? 'warning' : 'ok', reasons };
}
