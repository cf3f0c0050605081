/** `hold` and `pause`. Both write a file in `stateDir`, which is what keeps them to the operator. */
import { loadConfig, loadStateDir } from '../config/load.js';
import { parseDuration } from '../config/units.js';
import { parseOption } from '../config/usage-error.js';
import { codeOf } from '../linux/sys.js';

import { Controls } from '../state/controls.js';
import { formatTime } from '../text/format.js';
import { namedTask } from './named-task.js';
import { print } from './output.js';

export async function hold(name: string, options: { config?: string; for: string; release?: boolean }): Promise<void> {
  const untilMs = endOf(options.for);
  const config = loadConfig(options.config);
  const { task } = (await namedTask(config, name)).match;
  update(config.stateDir, ({ holds }) => holds.set(task.path, options.release ? 0 : untilMs));
  if (options.release) {
    print(`${task.who.id} is not held by the operator now.`);
  } else {
    print(
      `${task.who.id} is held until ${formatTime(untilMs)}. Its logs stay whole unless nothing else can meet a limit.`,
    );
  }
}

export function pause(options: { config?: string; for: string; resume?: boolean }): void {
  const untilMs = endOf(options.for);
  update(loadStateDir(options.config), (brakes) => (brakes.pausedUntilMs = options.resume ? 0 : untilMs));
  print(
    options.resume
      ? 'The agent enforces again.'
      : `The agent only reports until ${formatTime(untilMs)}. Nothing protects the disks meanwhile.`,
  );
}

function endOf(duration: string): number {
  return Date.now() + (parseOption('--for', duration, parseDuration) ?? 0);
}

function update(stateDir: string, change: Parameters<Controls['update']>[1]): void {
  try {
    new Controls(stateDir).update(Date.now(), change);
  } catch (error) {
    if (codeOf(error) !== 'EACCES') {
      throw error;
    }
    throw new Error(`only the operator may do that: it takes writing to ${stateDir}`, { cause: error });
  }
}
