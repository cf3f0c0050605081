import { parseXml, XmlElement } from '@rgrove/parse-xml';

export interface Property {
  name: string;
  /** Empty when the file gives none. */
  value: string;
  final: boolean;
}

/** Returns an included file's properties, or undefined if it is missing. */
export type Include = (href: string) => Property[] | undefined;

/** The properties of one of Hadoop's XML files, in order. Throws if it is not well formed. */
export function parseProperties(bytes: Buffer, include: Include = () => []): Property[] {
  const { root } = parseXml(new TextDecoder().decode(bytes));
  if (!root || localName(root) !== 'configuration') {
    throw new Error('its top element is not <configuration>');
  }
  return propertiesIn(root, include);
}

/** The last value wins unless an earlier one is final; an empty one changes nothing. */
export function mergeProperties(properties: Property[]): Map<string, string> {
  const values = new Map<string, string>();
  const finals = new Set<string>();
  for (const { name, value, final } of properties) {
    if (value !== '' && !finals.has(name)) {
      values.set(name, value);
    }
    if (final) {
      finals.add(name);
    }
  }
  return values;
}

function propertiesIn(parent: XmlElement, include: Include): Property[] {
  return elementsIn(parent).flatMap((element): Property[] => {
    const child = (name: string): XmlElement | undefined => elementsIn(element).find((one) => localName(one) === name);
    const field = (name: string): string => child(name)?.text ?? element.attributes[name] ?? '';
    switch (localName(element)) {
      case 'configuration':
        return propertiesIn(element, include);
      case 'property':
        return [{ name: field('name').trim(), value: field('value'), final: field('final') === 'true' }];
      case 'include': {
        const fallback = child('fallback');
        const included = include(field('href')) ?? (fallback && propertiesIn(fallback, include));
        if (!included) {
          throw new Error(`it includes ${field('href')}, which is not a local file that exists`);
        }
        return included;
      }
      default:
        return [];
    }
  });
}

function elementsIn(parent: XmlElement): XmlElement[] {
  return parent.children.filter((child) => child instanceof XmlElement);
}

function localName(element: XmlElement): string {
  return element.name.slice(element.name.indexOf(':') + 1);
}
