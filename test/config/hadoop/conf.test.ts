import { expect, test } from 'vitest';
import { HadoopConf } from '../../../agent/config/hadoop/conf.js';
import { parseProperties } from '../../../agent/config/hadoop/xml.js';
import { property, xml } from '../../cli/sites.js';
import { sandbox } from '../../support/sandbox.js';

const site = (value: string, head = '') => `${head}\n<configuration>\n${property('dir', value)}</configuration>`;
const ENTITIES = '<!DOCTYPE configuration [<!-- <!ENTITY a "no"> --><!ENTITY a "/donn&#233;es"><!ENTITY b \'&a;\'>]>';

function read(content: string | Buffer) {
  const box = sandbox();
  box.write('..', { 'core-site.xml': content, 'one.xml': property('dir', '/données') });
  return new HadoopConf(box.dir).get('dir');
}

test.for([
  ['in Latin-1', Buffer.from(site('/données', '<?xml version="1.0" encoding="ISO-8859-1"?>'), 'latin1')],
  ['in UTF-16', Buffer.from(`\ufeff${site('/données')}`, 'utf16le')],
  ['with a BOM', `\ufeff${site('/données', '<?xml version="1.0" encoding="UTF-8"?>')}`],
  ['with Latin-1 in a comment', Buffer.from(site('/donn&#233;es', '<!-- René -->'), 'latin1')],
  ['with entities', site('&b;', ENTITIES)],
  ['that includes a bare property', xml('<xi:include href="one.xml"/>')],
] as const)('a file %s is read', ([, content]) => {
  expect(read(content)).toBe('/données');
});

test.for([
  ['in Latin-1 that does not say so', Buffer.from(site('/données'), 'latin1')],
  ['with an entity from another file', site('&a;', '<!DOCTYPE configuration [<!ENTITY a SYSTEM "one.xml">]>')],
] as const)('a file %s is refused by its line', ([, content]) => {
  expect(() => read(content)).toThrow(/core-site\.xml: .*line 3/);
});

test("a job's own file gets no entities", () => {
  expect(() => parseProperties(Buffer.from(site('&b;', ENTITIES)))).toThrow('&b;');
});
