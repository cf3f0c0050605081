/** The `history` section of the configuration. */
import { z } from 'zod';
import type { HistorySettings } from '../model/history-settings.js';
import { path, retention, typed } from './fields.js';
import { parseCount } from './units.js';

export const historySchema = z.strictObject({
  incoming: path.describe('Where the scheduler writes job history.'),
  done: path.describe('The archive.'),
  maxFilesPerDirectory: typed('The most files in one subdirectory, such as 1000.', parseCount).prefault(1000),
  shortNames: z.boolean().describe('Give files short names when their subdirectory closes.').default(false),
  retainFor: typed('How long days stay in the archive, such as "90 days", or "off".', retention).prefault('off'),
});

/** `beside` makes a path of the file absolute. */
export function resolveHistory(
  history: z.infer<typeof historySchema>,
  beside: (path: string) => string,
): HistorySettings {
  return { ...history, incoming: beside(history.incoming), done: beside(history.done) };
}
