import { codeOf } from '../../linux/sys.js';
import type { Hook } from '../../model/config.js';
import type { AgentEvent } from '../../model/event.js';
import { formatDuration } from '../../text/format.js';
import type { Attempt, Surroundings } from './attempt.js';
import { execute } from './exec.js';

/** One try at one hook, within its timeout. It never throws. */
export async function deliver(
  hook: Hook,
  event: AgentEvent,
  surroundings: Surroundings,
  stop: AbortSignal,
): Promise<Attempt> {
  const ending = new AbortController();
  const end = (): void => ending.abort();
  const timer = setTimeout(end, hook.timeout);
  stop.addEventListener('abort', end);
  try {
    if (hook.exec) {
      return await execute(hook, event, surroundings, ending.signal);
    }
    const { post } = await import('./webhook.js');
    return await post(hook, event, surroundings.environment, ending.signal);
  } catch (error) {
    if (ending.signal.aborted) {
      return { failure: `no answer within ${formatDuration(hook.timeout)}` };
    }
    const cause = codeOf(error) ?? codeOf((error as Error).cause) ?? 'its URL or a header is not valid';
    return { failure: `${hook.exec ? 'it could not be started' : 'the request failed'}: ${cause}` };
  } finally {
    clearTimeout(timer);
    stop.removeEventListener('abort', end);
  }
}
