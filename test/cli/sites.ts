import fs from 'node:fs';
import { sandbox } from '../support/sandbox.js';

export const property = (name: string, value: string, final = false) =>
  `<property><name> ${name} </name><value>${value}</value>${final ? '<final>true</final>' : ''}</property>`;

export const xml = (...body: string[]) =>
  `<?xml version="1.0"?>\n<configuration xmlns:xi="http://www.w3.org/2001/XInclude">${body.join('\n')}</configuration>`;

/** A node with no configuration, and no mark on its directory. */
export function bareSandbox() {
  const box = sandbox();
  fs.rmSync(box.file);
  fs.rmSync(box.path('.tasklogs-root'));
  return box;
}
