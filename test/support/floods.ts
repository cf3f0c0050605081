import { isAlive, type Sandbox, until } from './sandbox.js';

export const LIMIT = { task: { fileLimit: '16MiB', retainSize: '1KiB' } };
/** With no second pass, only the guard can have acted. */
export const GUARD_ONLY = { ...LIMIT, timing: { interval: '1h' } };

/** The flood's own bound ends only `yes`. The shell then lives on unless the agent kills it. */
export async function expectFloodKilled(box: Sandbox, task = 'flood', before = 'exec >>stdout') {
  const { pid } = box.shell(task, `${before}; yes; exec sleep 60`);
  await until(() => !isAlive(pid));
}
